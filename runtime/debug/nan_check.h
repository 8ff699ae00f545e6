// Finds the operation that first makes a NaN.
#pragma once

#include <string>

#include "runtime/execute/run.h"

namespace braze::runtime {

// Both wait for the device.
absl::StatusOr<bool> holds_nan(Device& device, const ir::Type& type, const Value& value);

// `op` is a SingleOp's graph, which has just computed `result` from `arguments`. If it has made a
// NaN of operands that were numbers, this says where and how; if it only passed NaNs on, nothing.
absl::StatusOr<std::string> describe_new_nan(Device& device, const ir::Graph& op,
                                             absl::Span<const Argument> arguments,
                                             const ir::Type& type, const Value& result);

}  // namespace braze::runtime
