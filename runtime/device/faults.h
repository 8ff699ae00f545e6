// The run-time checks that a stored value depends on, such as whether an index was in range. Their
// outcome is known only once the device has done the work, so they travel with the values.
#pragma once

#include <memory>
#include <string_view>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "ir/graph.h"
#include "runtime/device/buffer.h"

namespace braze::runtime {

// The outcome of one check in one run, such as whether a gather's indices were in range.
class Fault {
 public:
  enum class State : uint8_t { kPending, kClear, kRaised };

  virtual ~Fault() = default;
  // Cheap, and never waits. It is not kPending after a later download() or synchronize() on the
  // device, and it also settles by itself some hundreds of checks after the run has finished.
  [[nodiscard]] virtual State state() const = 0;
  // In the middle of a run, after Queue::show_faults().
  [[nodiscard]] virtual bool is_raised_so_far() const { return state() == State::kRaised; }
};

struct Check {
  std::shared_ptr<const Fault> fault;
  std::string_view meaning;  // of a raised fault: static text
  ir::SourceLine line;
};

// Oldest first. Null, as nearly always, when there is none.
using Checks = std::shared_ptr<const std::vector<Check>>;

// A value starts at its buffer's start. The buffer may be longer, and shared. The value is
// worthless if any of its checks is raised.
struct Value {
  Buffer buffer;
  Checks checks;
};
using Values = absl::InlinedVector<Value, 4>;

// Gives the value a check that has failed. Nothing else refers to it.
void spoil(Value& value);

// Without those that have passed, or that follow one that has failed.
Checks unsettled(const Checks& checks);
// The first that has failed, or null. The device has finished the work.
const Check* first_failure(const Checks& checks);

}  // namespace braze::runtime
