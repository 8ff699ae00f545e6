// cuDNN's graph API, loaded on first use.
#pragma once

#include <cudnn_graph.h>

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "ir/library/convolution.h"
#include "runtime/device/device.h"

namespace braze::runtime::cuda::cudnn {

// As cudnnGetVersion gives it: 91400 for 9.14.0. Nothing if the library cannot be loaded.
std::optional<int64_t> version();

cudnnDataType_t type_of(ir::DType dtype);  // of f32 or a half type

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
  Tensor intermediate(cudnnDataType_t type, const ir::Dims& shape, const ir::Dims& strides);

  void matmul(const Tensor& a, const Tensor& b, const Tensor& result);
  // It may round f32 operands to TF32.
  void convolve(const Tensor& x, const Tensor& filters, const ir::Convolution& form,
                const Tensor& result);
  Tensor reduce_rows(cudnnReduceTensorOp_t op, const Tensor& x);
  // The result has the shape of the first operand.
  Tensor pointwise(cudnnPointwiseMode_t mode, const std::vector<Tensor>& operands,
                   cudnnDataType_t result_type = CUDNN_DATA_FLOAT);
  void apply(cudnnPointwiseMode_t mode, const std::vector<Tensor>& operands, const Tensor& result,
             cudnnDataType_t precision = CUDNN_DATA_FLOAT, std::optional<int64_t> axis = {});
  Tensor positions(const Tensor& like, int64_t axis);

  // cuDNN compiles a kernel for the exact sizes, so the result goes through the disk cache.
  absl::StatusOr<ExecutionPlan> compile(int gpu, const ir::Target& target) &&;

 private:
  static constexpr int64_t kFirstVirtualId = 100;

  Tensor tensor(int64_t id, cudnnDataType_t type, const ir::Dims& shape, const ir::Dims& strides,
                bool by_value);
  [[nodiscard]] bool is_allowed(cudnnBackendDescriptor_t configuration) const;
  // Adds the plan to descriptors_.
  absl::Status build_plan(cudnnHandle_t handle);

  absl::Status status_;
  std::string recipe_;  // every tensor and operation, as a key for the cache
  std::vector<Descriptor> descriptors_;
  std::vector<cudnnBackendDescriptor_t> operations_;
  std::vector<cudnnBackendNumericalNote_t> refused_;
  int64_t next_id_ = kFirstVirtualId;
};

using PlanHandle = std::shared_ptr<const ExecutionPlan>;

// cuDNN may compile a kernel for a plan, so the alike calls of all layers and graphs share one.
// A new one has to pass `try_out`.
absl::StatusOr<PlanHandle> find_plan(
    const ir::Graph& graph, const ir::Node& call, Device& device,
    absl::FunctionRef<void(GraphBuilder&)> build,
    const std::function<absl::Status(const ExecutionPlan&)>& try_out = {});

// Queues the plan. The argument with the id i + 1 is at addresses[i]. One thread at a time for a
// GPU.
absl::Status execute(const ExecutionPlan& plan, absl::Span<void* const> addresses, void* workspace,
                     int gpu, void* stream);

}  // namespace braze::runtime::cuda::cudnn
