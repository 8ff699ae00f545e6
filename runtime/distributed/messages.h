// From an exchange to the calls that one rank makes for it.
#pragma once

#include <vector>

#include "ir/library/collective.h"
#include "runtime/device/link.h"

namespace braze::runtime {

enum class Route : uint8_t { kHost, kLink };

// The elements of this rank's operand, and of its result.
int64_t elements_given(const ir::Exchange& exchange, int rank);
int64_t elements_taken(const ir::Exchange& exchange, int rank);

// Both vectors have this dtype. Messages of no elements are left out, on both of their sides.
std::vector<Message> messages_of(const ir::Exchange& exchange, int rank, Route route,
                                 ir::DType dtype, const std::byte* from, std::byte* to);

}  // namespace braze::runtime
