// The part of the trace that some tensors need, in order, and who else needs it.
#pragma once

#include <cstdint>
#include <mutex>
#include <vector>

#include "absl/functional/function_ref.h"
#include "frontend/trace/node.h"

namespace braze::frontend {

// Evaluation turns shared nodes into stored ones, so walks and those changes exclude each other.
// The lock is never held while planning, compiling or running, nor while a node that may hold the
// application's memory is deleted.
class TraceLock {
 public:
  TraceLock();

  void wait_for_claims();  // until some claim has ended
  static void announce_ended_claims();

 private:
  std::unique_lock<std::mutex> lock_;
};

// Valid while the lock is held.
class Walk {
 public:
  struct Visit {
    Node* node;
    int32_t uses = 0;     // as an operand, within the walk
    bool held = false;    // by a handle, or by a node outside the walk
    bool output = false;  // to be stored
    int32_t level = 0;    // see cut()
  };

  // Waits until no other evaluation has claimed any of the nodes. Every tensor has a node.
  void start(absl::Span<const Tensor> roots, TraceLock& lock);

  [[nodiscard]] absl::Span<Visit> visits() { return absl::MakeSpan(visits_); }  // operands first
  Visit& visit(const Tensor& tensor) { return visits_[Access::pointer(tensor)->position]; }

  // Adds up `weight` along each path, and makes an output of the first held value at which the sum
  // reaches `limit`. The sum starts again after each output, and is left in Visit::level.
  void cut(absl::FunctionRef<int(const Visit&)> weight, int limit);

 private:
  struct Frame {
    Node* node;
    size_t next_operand;
  };
  bool try_start(absl::Span<const Tensor> roots);

  std::vector<Visit> visits_;
  std::vector<Frame> stack_;
};

}  // namespace braze::frontend
