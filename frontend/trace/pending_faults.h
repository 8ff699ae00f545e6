// The run-time checks that a stored value depends on, such as whether an index was in range. Their
// outcome is known only once the device has done the work, so they travel with the values.
#pragma once

#include <memory>
#include <vector>

#include "frontend/trace/call.h"
#include "ir/op.h"

namespace braze::runtime {
class Fault;
}

namespace braze::frontend {

struct Check {
  std::shared_ptr<const runtime::Fault> fault;
  ir::Op op;
  std::string_view name;  // of the public function
  ir::SourceLine line;
};

// Oldest first. Null, as nearly always, when there is none.
using Checks = std::shared_ptr<const std::vector<Check>>;

Checks joined(const Checks& older, const Checks& newer);
Checks joined(const Checks& older, Check newer);

// Without those that have passed, or that follow one that has failed.
Checks unsettled(const Checks& checks);

// Throws at the line of the first that has failed. The device has finished the work.
void throw_if_failed(const Checks& checks);
[[noreturn]] void throw_failure(const Check& check);

}  // namespace braze::frontend
