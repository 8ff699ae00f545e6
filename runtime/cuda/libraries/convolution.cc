// Dense convolutions through cuDNN.
#include "runtime/cuda/libraries/calls.h"
#include "runtime/cuda/libraries/cudnn_headers.h"
#include "runtime/device/device.h"

#ifdef BRAZE_WITH_CUDNN

#include <algorithm>
#include <cmath>
#include <span>

#include "runtime/cuda/libraries/cudnn.h"
#include "support/status.h"

namespace braze::runtime::cuda {
namespace {

// cuDNN names the channels second wherever they lie, and needs two axes of places at least.
struct ChannelsLast {
  explicit ChannelsLast(ir::Dims stored) : shape(std::move(stored)) {
    if (shape.size() == 3) shape.insert(shape.begin() + 1, 1);
    strides = ir::dense_strides(shape);
    for (ir::Dims* axes : {&shape, &strides})
      std::rotate(axes->begin() + 1, axes->end() - 1, axes->end());
  }

  ir::Dims shape;
  ir::Dims strides;
};

// The arguments are the operands, and then the result.
void build_convolution(cudnn::GraphBuilder& builder, const ir::Graph& graph, const ir::Node& node) {
  ir::Convolution form = ir::Convolution::of(node);
  if (form.rank() == 1) {
    for (ir::Dims* axes : {&form.stride, &form.dilation}) axes->insert(axes->begin(), 1);
    for (ir::Dims* axes : {&form.before, &form.after}) axes->insert(axes->begin(), 0);
  }
  int64_t last_id = 0;
  const auto argument = [&](ir::Dims shape) {
    shape.insert(shape.begin(), node.type.rank() - shape.size(), 1);
    const ChannelsLast axes(std::move(shape));
    return builder.stored(++last_id, cudnn::type_of(node.type.dtype), axes.shape, axes.strides);
  };
  std::vector<cudnn::Tensor> operands;
  for (const ir::NodeId operand : node.operands)
    operands.push_back(argument(graph[operand].type.shape));
  const cudnn::Tensor result = argument(node.type.shape);
  const auto stage = [&, axes = ChannelsLast(node.type.shape)](bool is_last) {
    return is_last ? result : builder.intermediate(CUDNN_DATA_FLOAT, axes.shape, axes.strides);
  };
  const cudnn::Tensor sums = stage(operands.size() == 2);
  builder.convolve(operands[0], operands[1], form, sums);
  if (operands.size() == 2) return;
  const cudnn::Tensor biased = stage(!form.relu);
  builder.apply(CUDNN_POINTWISE_ADD, {sums, operands[2]}, biased);
  if (form.relu) builder.apply(CUDNN_POINTWISE_RELU_FWD, {biased}, result);
}

// Some engines turn a NaN into 0 in their ReLU, and none of the quick ones says whether it does. So
// each is tried once, with a bias of NaN and whatever its other operands then hold.
absl::Status check_keeps_nan(const cudnn::ExecutionPlan& plan, const CallSetup& setup) {
  const ir::Node& node = setup.first_node();
  Device& device = setup.device;
  int64_t bytes = node.type.bytes();
  for (const ir::NodeId operand : node.operands)
    bytes = std::max(bytes, setup.plan.graph[operand].type.bytes());
  const std::vector<ir::Bits> nans(node.type.shape.back(), ~ir::Bits{0});
  BRAZE_ASSIGN_OR_RETURN(const Buffer bias,
                         device.upload(nans.data(), std::span(nans).size_bytes()));
  BRAZE_ASSIGN_OR_RETURN(const Buffer data, device.allocate(bytes));
  BRAZE_ASSIGN_OR_RETURN(const Buffer workspace, device.allocate(plan.workspace_bytes));
  BRAZE_RETURN_IF_ERROR(device.submit([&](Queue& queue) {
    return cudnn::execute(plan, {data.data(), data.data(), bias.data(), data.data()},
                          workspace.data(), device.id().ordinal, queue.stream());
  }));
  ir::Bits first = 0;
  BRAZE_RETURN_IF_ERROR(device.download(data, 0, byte_size(node.type.dtype), &first));
  if (std::isnan(ir::to_double(first, node.type.dtype))) return absl::OkStatus();
  return absl::UnimplementedError("cuDNN's engine for this convolution loses NaN in its ReLU");
}

class ConvolutionCall : public LibraryCall {
 public:
  ConvolutionCall(ir::NodeId id, cudnn::PlanHandle plan, int gpu)
      : id_(id), plan_(std::move(plan)), gpu_(gpu) {}

  [[nodiscard]] int64_t workspace_bytes() const override { return plan_->workspace_bytes; }

  [[nodiscard]] absl::Status run(const CallFrame& frame) const override {
    absl::InlinedVector<void*, 4> addresses;
    for (const ir::NodeId operand : frame.plan.graph[id_].operands)
      addresses.push_back(frame.address(operand));
    addresses.push_back(frame.address(id_));
    return cudnn::execute(*plan_, addresses, frame.workspace, gpu_, frame.queue.stream());
  }

 private:
  ir::NodeId id_;
  cudnn::PlanHandle plan_;
  int gpu_;
};

}  // namespace

PreparedCall prepare_convolution(const CallSetup& setup) {
  const ir::Graph& graph = setup.plan.graph;
  const auto build = [&](cudnn::GraphBuilder& builder) {
    build_convolution(builder, graph, setup.first_node());
  };
  const auto try_out = [&](const cudnn::ExecutionPlan& made) {
    return ir::Convolution::of(setup.first_node()).relu ? check_keeps_nan(made, setup)
                                                        : absl::OkStatus();
  };
  BRAZE_ASSIGN_OR_RETURN(cudnn::PlanHandle plan,
                         cudnn::find_plan(graph, setup.first_node(), setup.device, build, try_out));
  return std::make_unique<ConvolutionCall>(setup.step.nodes.front(), std::move(plan),
                                           setup.device.id().ordinal);
}

}  // namespace braze::runtime::cuda

#else

namespace braze::runtime::cuda {

PreparedCall prepare_convolution(const CallSetup& setup) {
  return absl::UnavailableError(std::string(cudnn_obstacle(setup.plan.target)));
}

}  // namespace braze::runtime::cuda

#endif
