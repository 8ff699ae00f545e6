// Operations that every rank has to run exactly once, in program order: collectives, and the loops
// and calls that hold any.
//
// What is evaluated, and when, differs from rank to rank. So an effect is never left pending. In a
// TraceScope it becomes a part of that function, whatever it depends on and whoever reads it.
// Anywhere else it runs at once.
#pragma once

#include "absl/functional/function_ref.h"
#include "braze/tensor.h"

namespace braze::frontend {

// `record` gives the results of one operation on these operands, which it may move from.
Tensors record_effect(const Tensors& operands, absl::FunctionRef<Tensors()> record);

// It lasts while a call is to issue collectives. If that call throws on this rank alone, later
// collectives fail on all ranks, and are not paired with the wrong ones.
class Attendance {
 public:
  // A call that takes a user's function counts only once that has reached a collective.
  enum class When : uint8_t { kAlways, kIfTraced };
  explicit Attendance(When when = When::kAlways);
  Attendance(const Attendance&) = delete;
  Attendance& operator=(const Attendance&) = delete;
  ~Attendance();

 private:
  int exceptions_;
  int64_t failures_;
  uint64_t effects_;  // that the thread had recorded, or a number that it never will
};

}  // namespace braze::frontend
