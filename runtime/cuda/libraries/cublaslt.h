// Products of one shape through cuBLASLt.
#pragma once

#include <cstdint>
#include <memory>

#include "runtime/calls/gemm_batch.h"

namespace braze::runtime::cuda {

// cuBLASLt puts batches on a grid's third axis.
inline constexpr int64_t kLargestBatch = 65535;

// What an algorithm is chosen for, besides the shape.
struct Batching {
  int64_t count = 1;  // up to kLargestBatch
  // The four addresses are those of arrays of addresses. Otherwise the innermost level's strides
  // lead from one product to the next.
  bool listed = false;
  int alignment = ir::kMaxAlignment;  // of every matrix, in bytes
};

// Remembers its algorithms, so only one thread at a time may use it.
class CublasLt {
 public:
  // `batch` outlives the result.
  static absl::StatusOr<std::unique_ptr<CublasLt>> create(const GemmBatch& batch, int gpu);
  virtual ~CublasLt() = default;

  // Chooses an algorithm, once, and gives the bytes of workspace that it needs. Fails with
  // kNotFound if there is none that needs at most `workspace_bytes`.
  virtual absl::StatusOr<int64_t> choose(Batching batching, int64_t workspace_bytes) = 0;
  virtual absl::Status multiply(Batching batching, const GemmArguments& arguments,
                                const CallFrame& frame, int64_t workspace_bytes) = 0;
};

}  // namespace braze::runtime::cuda
