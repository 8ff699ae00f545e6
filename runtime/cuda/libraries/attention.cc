// Attention as the graph of small operations that cuDNN recognises and runs as one kernel.
#include "runtime/cuda/libraries/calls.h"

#if __has_include(<cudnn_graph.h>)

#include <limits>
#include <tuple>

#include "ir/library/library.h"
#include "runtime/cuda/libraries/cudnn.h"
#include "runtime/cuda/libraries/support.h"
#include "runtime/device/gpu.h"

namespace braze::runtime::cuda {
namespace {

using cudnn::Tensor;
using ir::Dims;

// Earlier versions have known faults in attention, or take fewer shapes.
constexpr int64_t kOldestVersion = 91002;

cudnnDataType_t cudnn_type(ir::DType dtype) {
  if (dtype == ir::DType::kF32) return CUDNN_DATA_FLOAT;
  return dtype == ir::DType::kF16 ? CUDNN_DATA_HALF : CUDNN_DATA_BFLOAT16;
}

// The ids count the arguments in the order in which AttentionCall::run lists them.
class AttentionGraph {
 public:
  AttentionGraph(const ir::Node& node, const ir::Type* bias)
      : type_(cudnn_type(node.type.dtype)), shape_(node.type.shape) {
    const ir::Attention attention = ir::Attention::of(node);
    const Tensor q = heads(attention.q, shape_[2], attention.head_size, false);
    const Tensor k = heads(attention.k, attention.keys, attention.head_size, true);
    const Tensor v = heads(attention.v, attention.keys, shape_[3], false);
    const Tensor result = builder_.stored(++last_id_, type_, shape_, ir::dense_strides(shape_));

    Tensor scores =
        builder_.intermediate(CUDNN_DATA_FLOAT, {shape_[0], shape_[1], shape_[2], attention.keys});
    builder_.matmul(q, k, scores);
    scores = builder_.pointwise(CUDNN_POINTWISE_MUL, {scores, builder_.host_float(++last_id_)});
    if (bias != nullptr) {
      const Tensor term = builder_.stored(++last_id_, cudnn_type(bias->dtype), bias->shape,
                                          ir::dense_strides(bias->shape));
      scores = builder_.pointwise(CUDNN_POINTWISE_ADD, {scores, term});
    }
    if (attention.causal) scores = causal(scores);
    builder_.matmul(softmax(scores), v, result);
  }

  absl::StatusOr<cudnn::ExecutionPlan> compile(int gpu, const ir::Target& target) && {
    return std::move(builder_).compile(gpu, target);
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

  cudnn::GraphBuilder builder_;
  cudnnDataType_t type_;
  Dims shape_;
  int64_t last_id_ = 0;
};

// cuDNN compiles a kernel for a plan, so each is made once for all layers and graphs. None is
// dropped, because its kernel may still be queued.
absl::StatusOr<const cudnn::ExecutionPlan*> find_plan(const ir::Node& node, const ir::Type* bias,
                                                      int gpu, const ir::Target& target) {
  static auto* const kMutex = new std::mutex;
  static auto* const kPlans = new absl::flat_hash_map<Dims, std::unique_ptr<cudnn::ExecutionPlan>>;
  Dims key = {gpu, static_cast<int64_t>(node.type.dtype)};
  for (const auto part : {absl::MakeConstSpan(node.type.shape), ir::call_form(node)}) {
    key.insert(key.end(), part.begin(), part.end());
  }
  if (bias != nullptr) {
    key.insert(key.end(), {static_cast<int64_t>(bias->dtype), bias->shape[0], bias->shape[1]});
  }
  const std::scoped_lock lock(*kMutex);
  std::unique_ptr<cudnn::ExecutionPlan>& plan = (*kPlans)[key];
  if (plan == nullptr) {
    BRAZE_ASSIGN_OR_RETURN(cudnn::ExecutionPlan made,
                           AttentionGraph(node, bias).compile(gpu, target));
    plan = std::make_unique<cudnn::ExecutionPlan>(std::move(made));
  }
  return plan.get();
}

class AttentionCall : public LibraryCall {
 public:
  AttentionCall(ir::NodeId id, const ir::Node& node, const cudnn::ExecutionPlan& plan, int gpu)
      : id_(id), node_(node), attention_(ir::Attention::of(node)), plan_(plan), gpu_(gpu) {}

  [[nodiscard]] int64_t workspace_bytes() const override { return plan_.workspace_bytes; }

  [[nodiscard]] absl::Status run(const CallFrame& frame) const override {
    const auto start = [&](int operand, const ir::Layout& layout) {
      return frame.address(node_.operands[operand]) +
             layout.start(frame.scalars) * ir::byte_size(node_.type.dtype);
    };
    auto scale = static_cast<float>(attention_.scale.value(frame.scalars));
    float fill = -std::numeric_limits<float>::infinity();
    absl::InlinedVector<void*, 8> addresses = {start(0, attention_.q), start(1, attention_.k),
                                               start(2, attention_.v), frame.address(id_), &scale};
    if (node_.operands.size() > ir::Attention::kBiasOperand) {
      addresses.push_back(frame.address(node_.operands[ir::Attention::kBiasOperand]));
    }
    if (attention_.causal) addresses.push_back(&fill);
    return cudnn::execute(plan_, addresses, frame.workspace, gpu_, frame.stream);
  }

 private:
  ir::NodeId id_;
  const ir::Node& node_;
  ir::Attention attention_;
  const cudnn::ExecutionPlan& plan_;
  int gpu_;
};

}  // namespace

std::string_view attention_obstacle() {
  const std::optional<int64_t> version = cudnn::version();
  if (!version) return "Attention is not fused: cuDNN 9 (libcudnn.so.9) cannot be loaded.";
  if (*version < kOldestVersion) return "Attention is not fused: cuDNN is older than 9.10.2.";
  // cuDNN opens NVRTC by name, and finds it outside the system's paths only if we have loaded it.
  if (!cuda_compile_job("", ir::Target{}).ok()) {
    return "Attention is not fused: cuDNN needs NVRTC, which cannot be loaded.";
  }
  return "";
}

PreparedCall prepare_attention(const ir::Plan& plan, const ir::Step& step, int gpu) {
  const ir::NodeId id = step.nodes.front();
  const ir::Node& node = plan.graph[id];
  const ir::Type* bias = node.operands.size() > ir::Attention::kBiasOperand
                             ? &plan.graph[node.operands[ir::Attention::kBiasOperand]].type
                             : nullptr;
  BRAZE_ASSIGN_OR_RETURN(const cudnn::ExecutionPlan* compiled,
                         find_plan(node, bias, gpu, plan.target));
  return std::make_unique<AttentionCall>(id, node, *compiled, gpu);
}

}  // namespace braze::runtime::cuda

#else  // cuDNN is no part of the CUDA toolkit, so a build may lack it.

namespace braze::runtime::cuda {

std::string_view attention_obstacle() {
  return "Attention is not fused: Braze was built without cuDNN's headers.";
}

PreparedCall prepare_attention(const ir::Plan& /*plan*/, const ir::Step& /*step*/, int /*gpu*/) {
  return absl::UnavailableError(attention_obstacle().data());
}

}  // namespace braze::runtime::cuda

#endif
