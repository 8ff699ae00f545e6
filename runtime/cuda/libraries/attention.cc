// Attention as the graph of small operations that cuDNN recognises and runs as one kernel.
#include "ir/library/attention.h"
#include "runtime/cuda/libraries/calls.h"
#include "runtime/device/device.h"

#include "runtime/cuda/libraries/cudnn_headers.h"

#ifdef BRAZE_WITH_CUDNN

#include <limits>

#include "runtime/cuda/libraries/cudnn.h"
#include "runtime/cuda/libraries/support.h"

namespace braze::runtime::cuda {
namespace {

using cudnn::PlanHandle;
using cudnn::Tensor;
using ir::Dims;

// The ids count the arguments in the order in which AttentionCall::run lists them.
class AttentionGraph {
 public:
  AttentionGraph(cudnn::GraphBuilder& builder, const ir::Node& node)
      : builder_(builder), type_(cudnn::type_of(node.type.dtype)), shape_(node.type.shape) {
    const ir::Attention attention = ir::Attention::of(node);
    const Tensor q = heads(attention.q, shape_[2], attention.head_size, false);
    const Tensor k = heads(attention.k, attention.keys, attention.head_size, true);
    const Tensor v = heads(attention.v, attention.keys, shape_[3], false);
    const Tensor result = builder_.stored(++last_id_, type_, shape_, ir::dense_strides(shape_));

    Tensor scores =
        builder_.intermediate(CUDNN_DATA_FLOAT, {shape_[0], shape_[1], shape_[2], attention.keys});
    builder_.matmul(q, k, scores);
    scores = builder_.pointwise(CUDNN_POINTWISE_MUL, {scores, builder_.host_float(++last_id_)});
    if (attention.causal) scores = causal(scores);
    builder_.matmul(softmax(scores), v, result);
  }

 private:
  Tensor heads(const ir::Layout& layout, int64_t rows, int64_t columns, bool transposed) {
    Dims shape = {shape_[0], layout.strides[1] == 0 ? 1 : shape_[1], rows, columns};
    Dims strides = layout.strides;
    // cuDNN takes no stride of 0, even along an axis of extent 1.
    int64_t span = columns;
    for (int axis = 0; axis < 3; ++axis) span = std::max(span, strides[axis] * shape[axis]);
    std::ranges::replace(strides, 0, span);
    if (transposed) {
      std::swap(shape[2], shape[3]);
      std::swap(strides[2], strides[3]);
    }
    return builder_.stored(++last_id_, type_, shape, strides);
  }

  Tensor causal(const Tensor& scores) {
    const Tensor row = builder_.positions(scores, 2);
    const Tensor column = builder_.positions(scores, 3);
    const Tensor kept =
        builder_.pointwise(CUDNN_POINTWISE_CMP_GE, {row, column}, CUDNN_DATA_BOOLEAN);
    return builder_.pointwise(CUDNN_POINTWISE_BINARY_SELECT,
                              {scores, builder_.host_float(++last_id_), kept});
  }

  Tensor softmax(const Tensor& scores) {
    const Tensor highest = builder_.reduce_rows(CUDNN_REDUCE_TENSOR_MAX, scores);
    const Tensor shifted = builder_.pointwise(CUDNN_POINTWISE_SUB, {scores, highest});
    const Tensor e = builder_.pointwise(CUDNN_POINTWISE_EXP, {shifted});
    const Tensor sum = builder_.reduce_rows(CUDNN_REDUCE_TENSOR_ADD, e);
    // Nothing reads the log-sum-exp, but without it cuDNN finds no engine for the graph.
    builder_.pointwise(CUDNN_POINTWISE_ADD,
                       {highest, builder_.pointwise(CUDNN_POINTWISE_LOG, {sum})});
    return builder_.pointwise(CUDNN_POINTWISE_DIV, {e, sum}, type_);
  }

  cudnn::GraphBuilder& builder_;
  cudnnDataType_t type_;
  Dims shape_;
  int64_t last_id_ = 0;
};

class AttentionCall : public LibraryCall {
 public:
  AttentionCall(ir::NodeId id, const ir::Node& node, PlanHandle plan, int gpu)
      : id_(id),
        node_(node),
        attention_(ir::Attention::of(node)),
        plan_(std::move(plan)),
        gpu_(gpu) {}

  [[nodiscard]] int64_t workspace_bytes() const override { return plan_->workspace_bytes; }

  [[nodiscard]] absl::Status run(const CallFrame& frame) const override {
    const auto start = [&](int operand, const ir::Layout& layout) {
      return frame.address(node_.operands[operand]) +
             layout.start(frame.scalars) * ir::byte_size(node_.type.dtype);
    };
    auto scale = static_cast<float>(attention_.scale.value(frame.scalars));
    float fill = -std::numeric_limits<float>::infinity();
    absl::InlinedVector<void*, 8> addresses = {start(0, attention_.q), start(1, attention_.k),
                                               start(2, attention_.v), frame.address(id_), &scale};
    if (attention_.causal) addresses.push_back(&fill);
    return cudnn::execute(*plan_, addresses, frame.workspace, gpu_, frame.queue.stream());
  }

 private:
  ir::NodeId id_;
  const ir::Node& node_;
  ir::Attention attention_;
  PlanHandle plan_;
  int gpu_;
};

}  // namespace

PreparedCall prepare_attention(const CallSetup& setup) {
  const ir::Plan& plan = setup.plan;
  const ir::NodeId id = setup.step.nodes.front();
  const ir::Node& node = plan.graph[id];
  const auto build = [&](cudnn::GraphBuilder& builder) { AttentionGraph(builder, node); };
  BRAZE_ASSIGN_OR_RETURN(PlanHandle compiled,
                         cudnn::find_plan(plan.graph, node, setup.device, build));
  return std::make_unique<AttentionCall>(id, node, std::move(compiled), setup.device.id().ordinal);
}

}  // namespace braze::runtime::cuda

#else

namespace braze::runtime::cuda {

PreparedCall prepare_attention(const CallSetup& setup) {
  return absl::UnavailableError(std::string(cudnn_obstacle(setup.plan.target)));
}

}  // namespace braze::runtime::cuda

#endif
