// The order in which einsum contracts its operands, two at a time.
#pragma once

#include <cstdint>
#include <map>
#include <utility>
#include <vector>

#include "ir/type.h"

namespace braze::frontend {

// The result takes the place of the first term, and the second, which is later, leaves the list.
using Contraction = std::pair<size_t, size_t>;

// Each term lists its labels once. Of a few greedy orders, this gives the one whose largest
// intermediate is smallest, and among those the one with the fewest multiplications.
std::vector<Contraction> contraction_order(const std::vector<ir::Dims>& terms,
                                           const ir::Dims& output,
                                           const std::map<int64_t, int64_t>& extents);

}  // namespace braze::frontend
