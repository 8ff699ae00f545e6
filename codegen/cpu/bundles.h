// Where each lane of a CPU kernel loads several neighbours, as from a transposed operand, one plain
// load for each lane and some shuffles are much faster than a gather for each neighbour.
#pragma once

#include <vector>

#include "absl/container/flat_hash_map.h"
#include "codegen/cpu/lanes.h"
#include "codegen/llvm/emitter.h"

namespace braze::codegen {

// Loads that differ only in `immediate`, which rises by 1 from each to the next, and that nothing
// between them can affect. Their number is a power of two.
using Bundle = std::vector<ir::Value>;

// By the load of each that comes first in the kernel.
absl::flat_hash_map<ir::Value, Bundle> find_bundles(const ir::Kernel& kernel,
                                                    const std::vector<Lanes>& lanes);

// Stores that follow each other and differ only so, by the first of them. There are two if the
// lanes take neighbouring pairs.
absl::flat_hash_map<ir::Value, Bundle> find_store_bundles(const ir::Kernel& kernel,
                                                          const std::vector<Lanes>& lanes);

// Element i of column j goes to i * columns + j, in as many vectors as there were.
std::vector<llvm::Value*> interleave(IrBuilder& builder, std::vector<llvm::Value*> columns);

// Element j of row i becomes element i of result j. The rows are no longer than they are many.
std::vector<llvm::Value*> transpose(IrBuilder& builder, Operands rows);

}  // namespace braze::codegen
