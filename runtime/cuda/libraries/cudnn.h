// cuDNN's graph API, loaded on first use.
#pragma once

#include <cudnn_graph.h>

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "ir/target.h"
#include "ir/type.h"

namespace braze::runtime::cuda::cudnn {

// As cudnnGetVersion gives it: 91400 for 9.14.0. Nothing if the library cannot be loaded.
std::optional<int64_t> version();

struct Destroy {
  void operator()(void* descriptor) const;
};
using Descriptor = std::unique_ptr<void, Destroy>;

struct Tensor {
  cudnnBackendDescriptor_t descriptor = nullptr;
  int64_t id = 0;
  ir::Dims shape;
};

// A graph made ready to run.
struct ExecutionPlan {
  std::vector<Descriptor> descriptors;  // the plan itself is the last
  int64_t workspace_bytes = 0;
};

// Builds a graph that computes in f32. The first failure is kept, for compile() to report.
class GraphBuilder {
 public:
  // Arguments have the ids that the caller gives them, which are below kFirstVirtualId.
  Tensor stored(int64_t id, cudnnDataType_t type, const ir::Dims& shape, const ir::Dims& strides);
  Tensor host_float(int64_t id);
  Tensor intermediate(cudnnDataType_t type, const ir::Dims& shape);

  void matmul(const Tensor& a, const Tensor& b, const Tensor& result);
  Tensor reduce_rows(cudnnReduceTensorOp_t op, const Tensor& x);
  // The result has the shape of the first operand.
  Tensor pointwise(cudnnPointwiseMode_t mode, const std::vector<Tensor>& operands,
                   cudnnDataType_t result_type = CUDNN_DATA_FLOAT);
  Tensor positions(const Tensor& like, int64_t axis);

  // cuDNN compiles a kernel for the exact sizes, so the result goes through the disk cache.
  absl::StatusOr<ExecutionPlan> compile(int gpu, const ir::Target& target) &&;

 private:
  static constexpr int64_t kFirstVirtualId = 100;

  Tensor tensor(int64_t id, cudnnDataType_t type, const ir::Dims& shape, const ir::Dims& strides,
                bool by_value);
  Tensor apply(cudnnPointwiseMode_t mode, const std::vector<Tensor>& operands,
               cudnnDataType_t result_type, std::optional<int64_t> axis);
  // Adds the plan to descriptors_.
  absl::Status build_plan(cudnnHandle_t handle);

  absl::Status status_;
  std::string recipe_;  // every tensor and operation, as a key for the cache
  std::vector<Descriptor> descriptors_;
  std::vector<cudnnBackendDescriptor_t> operations_;
  int64_t next_id_ = kFirstVirtualId;
};

// Queues the plan. The argument with the id i + 1 is at addresses[i]. One thread at a time for a
// GPU.
absl::Status execute(const ExecutionPlan& plan, absl::Span<void* const> addresses, void* workspace,
                     int gpu, void* stream);

}  // namespace braze::runtime::cuda::cudnn
