// The CUDA source of the few hand-written kernels that library calls need.
#pragma once

#include <cstdint>
#include <string>

#include "ir/dtype.h"

namespace braze::runtime::cuda {

// Each holds one kernel, since NVRTC compiles all that it is given.
struct HelperSource {
  std::string entry;
  std::string text;
};

// The side of the tile of a result that one block of `small_products` computes.
inline constexpr int64_t kSmallProductTile = 32;

// The first argument of these two has the addresses of `capacity` nodes' first matrices, as
// GemmMatrices, then `levels` times a GemmBatch::Level. Being an argument, it reaches the device
// with the launch, and is kept when the launch is captured.
HelperSource list_matrices_source(int64_t capacity, int64_t levels);
HelperSource small_products_source(int64_t capacity, int64_t levels, ir::DType dtype);

// For the solvers.
HelperSource list_strided_source(ir::DType dtype);
HelperSource raise_fault_source();
HelperSource determinants_source(ir::DType dtype);
HelperSource form_q_source(ir::DType dtype);
HelperSource pack_svd_source(ir::DType dtype);

}  // namespace braze::runtime::cuda
