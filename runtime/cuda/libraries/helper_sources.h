// The CUDA source of the few hand-written kernels that library calls need.
#pragma once

#include <cstdint>
#include <string>

#include "ir/dtype.h"

namespace braze::runtime::cuda {

// The side of the tile of a result that one block of `small_products` computes.
inline constexpr int64_t kSmallProductTile = 32;

// The entries `list_matrices` and `small_products`. Their first argument has the addresses of
// `capacity` nodes' first matrices, as GemmMatrices, then `levels` times a GemmBatch::Level. Being
// an argument, it reaches the device with the launch, and is kept when the launch is captured.
std::string batch_source(int64_t capacity, int64_t levels, ir::DType dtype);

// The entries `list_strided`, `raise_fault`, `determinants`, `form_q` and `pack_svd`.
std::string solver_source(ir::DType dtype);

}  // namespace braze::runtime::cuda
