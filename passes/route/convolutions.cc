#include "passes/route/convolutions.h"

#include <limits>
#include <numeric>

#include "absl/container/flat_hash_map.h"
#include "ir/attributes.h"
#include "ir/library/gemm.h"
#include "ir/matrix.h"
#include "passes/route/match.h"
#include "passes/route/strided_view.h"
#include "passes/route/windows.h"

namespace braze::passes {
namespace {

using ir::Dims;
using ir::DType;
using ir::NodeId;
using ir::Op;

class ConvolutionRouter {
 public:
  ConvolutionRouter(const ir::Graph& graph, const Machine& machine)
      : graph_(graph), machine_(machine), readers_(graph), rewriter_(graph) {}

  ir::Graph run() && {
    for (NodeId id = 0; id < graph_.size(); ++id) {
      if (graph_[id].op == Op::kMatmul) consider(id);
      if (const auto call = calls_.extract(id)) {
        emit(id, call.mapped());
      } else {
        rewriter_.copy(id);
      }
    }
    for (const ir::Guard& guard : guards_) rewriter_.guard(guard);
    return std::move(rewriter_).finish();
  }

 private:
  struct Call {
    NodeId matmul;
    Windows windows;
    NodeId bias = ir::kNoNode;
  };

  void consider(NodeId id) {
    const ir::Node& matmul = graph_[id];
    std::optional<Windows> windows = find_windows(graph_, matmul.operands[0]);
    if (!windows) return;
    Call call{id, *std::move(windows)};
    take_padding(call.windows);
    if (!suits_library(matmul, call.windows) || !machine_.can_call(ir::OptionalCall::kConvolution))
      return;
    const NodeId last = take_epilogue(call);
    calls_.emplace(last, std::move(call));
  }

  void take_padding(Windows& windows) {
    const ir::Node& pad = graph_[windows.source];
    if (pad.op != Op::kPad) return;
    const Dims& inner = graph_[pad.operands[0]].type.shape;
    if (inner.front() != pad.type.shape.front() || inner.back() != pad.type.shape.back() ||
        graph_[pad.operands[1]].op != Op::kConstant ||
        ir::constant_bits(graph_[pad.operands[1]]) != 0)
      return;
    ir::Convolution form = windows.form;
    for (int axis = 0; axis < form.rank(); ++axis) {
      form.before[axis] = ir::padding_before(pad)[axis + 1];
      form.after[axis] = pad.type.shape[axis + 1] - inner[axis + 1] - form.before[axis];
      // Libraries have no quick kernel for windows that lie wholly in the padding.
      if (std::max(form.before[axis], form.after[axis]) >
          (windows.taps[axis] - 1) * form.dilation[axis])
        return;
    }
    windows.source = pad.operands[0];
    windows.form = form;
  }

  [[nodiscard]] bool is_aligned_when_stored(NodeId id) const {
    return ir::alignment_of(graph_, deepest_view(graph_, id).base) >= ir::kChunkBytes;
  }

  [[nodiscard]] bool suits_library(const ir::Node& matmul, const Windows& windows) const {
    const ir::Target& target = machine_.target;
    const ir::ConvolutionTuning& tuning = target.tuning->convolutions;
    const ir::Type& x = graph_[windows.source].type;
    const int64_t inputs = x.shape.back();
    const int64_t outputs = matmul.type.shape.back();
    const double work = static_cast<double>(matmul.type.size()) *
                        static_cast<double>(inputs * ir::product(windows.taps));
    // Without tensor cores, a GPU multiplies the stored windows no slower than its library does.
    const bool is_tf32 = x.dtype == DType::kF32 && target.libraries.tf32_products &&
                         ir::precision_of(matmul) == ir::Precision::kTf32;
    const bool has_kernel =
        target.libraries.f16_products
            ? (is_tf32 || (ir::is_half(x.dtype) && target.libraries.bf16_products)) &&
                  std::gcd(inputs, outputs) % ir::kChunkHalves == 0
            : x.dtype == DType::kF32 || ir::is_half(x.dtype);
    return has_kernel && inputs >= tuning.least_inputs && outputs >= tuning.least_outputs &&
           matmul.type.size() / outputs >= tuning.least_places &&
           work >= (is_tf32 ? tuning.least_tf32_work : tuning.least_work) * target.sm_count &&
           std::max(x.size(), matmul.type.size()) <= std::numeric_limits<int32_t>::max() &&
           is_aligned_when_stored(windows.source) && is_aligned_when_stored(matmul.operands[1]);
  }

  // The only reader of `id` beyond its reshapes, if it does `op`, and its other operand.
  [[nodiscard]] std::optional<std::pair<NodeId, NodeId>> applied_to(NodeId id, Op op) const {
    while (readers_.of(id).size() == 1 && readers_.of(id)[0] < graph_.size()) {
      const NodeId reader = readers_.of(id)[0];
      const ir::Node& node = graph_[reader];
      if (node.op == op) return std::pair(reader, node.operands[node.operands[0] == id ? 1 : 0]);
      if (node.op != Op::kReshape) break;
      id = reader;
    }
    return std::nullopt;
  }

  // Gives the last node that the call computes.
  NodeId take_epilogue(Call& call) {
    const ir::Type& type = graph_[call.matmul].type;
    const auto sum = applied_to(call.matmul, Op::kAdd);
    if (!machine_.target.libraries.product_epilogues || !sum) return call.matmul;
    Dims along_rows(type.rank());
    along_rows.back() = 1;
    const std::optional<StridedView> bias =
        reshape_view(deepest_view(graph_, sum->second), type.shape);
    if (!bias || bias->layout.strides != along_rows ||
        graph_[bias->base].type.size() != type.shape.back() || !is_aligned_when_stored(bias->base))
      return call.matmul;
    call.bias = bias->base;
    const auto maximum = applied_to(sum->first, Op::kMaximum);
    call.windows.form.relu = maximum && read_number(graph_, maximum->second, guards_) == 0.0;
    return call.windows.form.relu ? maximum->first : sum->first;
  }

  void emit(NodeId id, const Call& call) {
    Replacement out(rewriter_, id);
    const ir::Node& matmul = graph_[call.matmul];
    const ir::Type& x = graph_[call.windows.source].type;
    const DType dtype = machine_.target.libraries.f16_products ? x.dtype : DType::kF32;
    Dims filters = call.windows.taps;
    filters.insert(filters.begin(), matmul.type.shape.back());
    filters.push_back(x.shape.back());
    const ir::Convolution& form = call.windows.form;
    // Filters that are stored in this order are not copied.
    const NodeId rows = out.transpose(rewriter_[matmul.operands[1]]);
    const StridedView stored = *find_view(
        out.graph(), rows, [&](const StridedView& view) { return view.is_whole(out.graph()); });
    ir::Node node{Op::kConvolution,
                  {dtype, form.result_shape(x.shape, filters)},
                  {out.cast(rewriter_[call.windows.source], dtype),
                   out.cast(out.reshape(stored.base, filters), dtype)},
                  form.attributes()};
    if (call.bias != ir::kNoNode)
      node.operands.push_back(out.reshape(rewriter_[call.bias], {filters.front()}));
    rewriter_.replace(
        id, out.reshape(out.cast(out.add(std::move(node)), x.dtype), graph_[id].type.shape));
  }

  const ir::Graph& graph_;
  const Machine& machine_;
  const Readers readers_;
  ir::Rewriter rewriter_;
  Guards guards_;
  absl::flat_hash_map<NodeId, Call> calls_;  // by the last node that each computes
};

}  // namespace

ir::Graph route_convolutions(const ir::Graph& graph, const Machine& machine) {
  if (!machine.target.libraries.convolutions) return graph;
  return ConvolutionRouter(graph, machine).run();
}

}  // namespace braze::passes
