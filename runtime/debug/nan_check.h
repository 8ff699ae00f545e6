// Finds the operation that first makes a NaN.
#pragma once

#include <string>

#include "runtime/device/backend.h"

namespace braze::runtime {

// Both wait for the device.
absl::StatusOr<bool> holds_nan(Backend& device, const ir::Type& type, const Buffer& value);

// `op` is a SingleOp's graph, which has just computed `result` from `parameters`. If it has made a
// NaN of operands that were numbers, this says where and how; if it only passed NaNs on, nothing.
absl::StatusOr<std::string> describe_new_nan(Backend& device, const ir::Graph& op,
                                             absl::Span<const Buffer* const> parameters,
                                             const Buffer& result);

}  // namespace braze::runtime
