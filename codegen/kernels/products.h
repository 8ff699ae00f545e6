// What the kernels for batches of matrix products share.
#pragma once

#include <vector>

#include "codegen/kernels/writer.h"
#include "ir/library/gemm.h"

namespace braze::codegen {

// Where one product's matrices lie, from the first of their node's, in elements.
struct MatrixOffsets {
  Expr a, b, addend, result;
};

// For the node's product number `index`, an i64. Declares five arguments for each of `levels`.
MatrixOffsets locate_product(KernelWriter& w, Expr index, size_t levels);
// The values of those arguments.
std::vector<int64_t> level_arguments(const ir::GemmShape& shape);

// The most nodes that one launch takes. Their addresses fill half of a kernel's arguments.
inline constexpr int64_t kMostNodesInLaunch = 512;

// Writes the four arrays of addresses that a library takes: of a, b, the addend and the result. It
// is a batch with a part for each node, and a thread for each of that node's products. A part's
// arguments are the addresses of its first a, b, result, and addend if there is one. The common
// ones are the arrays' memory, their distance in entries, the products in a node, and
// level_arguments().
ir::Kernel list_matrices_kernel(const ir::GemmShape& shape, bool has_addend, int batch);

}  // namespace braze::codegen
