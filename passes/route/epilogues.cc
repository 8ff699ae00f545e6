#include "passes/route/epilogues.h"

#include <algorithm>
#include <tuple>

#include "absl/container/flat_hash_map.h"
#include "ir/attributes.h"
#include "ir/library/gemm.h"
#include "passes/route/gelu.h"
#include "passes/route/match.h"
#include "passes/route/shared_calls.h"
#include "passes/route/strided_view.h"

namespace braze::passes {
namespace {

using ir::Activation;
using ir::Dims;
using ir::NodeId;
using ir::Op;

// For each node, whether it is one of many alike products that can share a call. Those with the
// same number of library calls above them cannot depend on each other.
std::vector<bool> find_crowds(const ir::Graph& graph, const ir::Target& target) {
  std::vector<int> depths(graph.nodes.size());
  absl::flat_hash_map<std::tuple<int, Dims, absl::Span<const int64_t>>, std::vector<NodeId>> alike;
  for (NodeId id = 0; id < graph.size(); ++id) {
    const ir::Node& node = graph[id];
    for (const NodeId operand : node.operands) depths[id] = std::max(depths[id], depths[operand]);
    if (ir::kind(node.op) == ir::OpKind::kLibrary || ir::kind(node.op) == ir::OpKind::kContraction)
      ++depths[id];
    if (is_batchable(node, target)) {
      alike[{depths[id], node.type.shape, ir::call_form(node)}].push_back(id);
    }
  }
  std::vector<bool> crowded(graph.nodes.size());
  for (const auto& [key, members] : alike) {
    for (const NodeId id : members)
      crowded[id] = std::ssize(members) >= target.tuning->products.least_crowd;
  }
  return crowded;
}

// A call with all that has been folded into it so far. Its operands are nodes of the new graph.
struct Call {
  ir::Node node;
  ir::Gemm gemm;
  bool crowded = false;
};

class Folder {
 public:
  Folder(const ir::Graph& graph, const ir::Target& target)
      : graph_(graph), target_(target), readers_(graph), rewriter_(graph) {}

  ir::Graph run() && {
    const std::vector<bool> crowded = find_crowds(graph_, target_);
    for (NodeId id = 0; id < graph_.size(); ++id) {
      std::optional<Call> call;
      if (graph_[id].op == Op::kGemm) {
        call = {rewriter_.translate(id), ir::Gemm::of(graph_[id]), crowded[id]};
      } else if (auto gelu = gelus_.extract(id)) {
        call = std::move(gelu.mapped());
      } else {
        call = fold(id);
      }
      if (call) {
        emit(id, *std::move(call));
      } else {
        rewriter_.copy(id);
      }
    }
    for (const ir::Guard& guard : guards_) rewriter_.guard(guard);
    return std::move(rewriter_).finish();
  }

 private:
  // Every stage of a call is emitted. Those that a later one replaces are left dead.
  void emit(NodeId id, Call call) {
    call.node.attributes = call.gemm.attributes();
    Replacement out(rewriter_, id);
    rewriter_.replace(id, out.reshape(out.add(call.node), graph_[id].type.shape));
    if (call.gemm.activation != Activation::kNone) return;
    // cuBLASLt's tanh is as accurate as a half type, and no more.
    if (ir::is_half(call.node.type.dtype) && takes_epilogue(call)) {
      if (const std::optional<NodeId> gelu = find_gelu(graph_, readers_, id, guards_)) {
        call.gemm.activation = Activation::kGeluTanh;
        gelus_.emplace(*gelu, std::move(call));
        return;
      }
    }
    if (readers_.of(id).size() == 1) open_.emplace(id, std::move(call));
  }

  // A library applies a bias and activations only to one strided batch.
  [[nodiscard]] bool takes_epilogue(const Call& call) const {
    return target_.libraries.product_epilogues && call.node.type.dtype != ir::DType::kF64 &&
           !call.crowded && ir::batch_levels(call.node.type.shape, call.gemm).size() <= 1;
  }

  std::optional<Call> fold(NodeId id) {
    const ir::Node& node = graph_[id];
    if (node.operands.size() == 2 && node.operands[0] == node.operands[1]) return std::nullopt;
    for (size_t side = node.operands.size(); side-- > 0;) {
      auto open = open_.extract(node.operands[side]);
      if (open && absorb(open.mapped(), id, side)) return std::move(open.mapped());
    }
    return std::nullopt;
  }

  // Folds the node `id`, whose operand `side` is the result of `call`.
  bool absorb(Call& call, NodeId id, size_t side) {
    const ir::Node& node = graph_[id];
    if (node.op == Op::kReshape) return true;
    if (node.op == Op::kAdd) {
      return absorb_bias(call, node.operands[1 - side]) ||
             absorb_addend(call, node.operands[1 - side], 1);
    }
    if (node.op == Op::kSubtract) {
      if (side == 0) return absorb_addend(call, node.operands[1], -1);
      call.gemm.alpha.coefficient *= -1;
      return !call.gemm.addend && !call.gemm.bias &&
             (absorb_bias(call, node.operands[0]) || absorb_addend(call, node.operands[0], 1));
    }
    // ReLU stays out: many of cuBLASLt's kernels turn a NaN into 0.
    return absorb_scale(call, id);
  }

  bool absorb_scale(Call& call, NodeId id) {
    if (call.gemm.addend || call.gemm.bias) return false;
    const std::optional<Scaling> scaling = match_scaling(graph_, id, call.gemm.alpha, guards_);
    if (scaling) call.gemm.alpha = scaling->factor;
    return scaling.has_value();
  }

  // The view of an old node, with the shape of the call's result.
  std::optional<StridedView> view_of(const Call& call, NodeId old,
                                     absl::FunctionRef<bool(const StridedView&)> accept) const {
    const Dims& shape = call.node.type.shape;
    const std::optional<StridedView> found =
        find_operand(rewriter_.result(), rewriter_[old], [&](const StridedView& view) {
          const std::optional<StridedView> reshaped = reshape_view(view, shape);
          return reshaped && accept(*reshaped);
        });
    return found ? reshape_view(*found, shape) : std::nullopt;
  }

  bool absorb_bias(Call& call, NodeId term) {
    if (call.gemm.bias || !takes_epilogue(call)) return false;
    Dims along_rows(call.node.type.shape.size());
    along_rows.back() = 1;
    std::optional<StridedView> bias = view_of(
        call, term, [&](const StridedView& view) { return view.layout.strides == along_rows; });
    if (!bias) return false;
    bias->layout.strides = {1};
    call.gemm.bias = bias->layout;
    call.node.operands.push_back(bias->base);
    return true;
  }

  // Only what is stored anyway is accumulated. Anything else is better computed where it is added.
  bool absorb_addend(Call& call, NodeId term, double sign) {
    if (call.gemm.addend) return false;
    const ir::Graph& result = rewriter_.result();
    const auto is_matrix = [&](const StridedView& view) {
      const ir::Node& base = result[view.base];
      const std::optional<ir::MatrixOrder> order = ir::matrix_order(
          view.shape[view.shape.size() - 2], view.shape.back(), view.layout.strides);
      // Products that accumulate onto each other can no longer share a call.
      return order && !order->transposed &&
             (!target_.libraries.only_large_products || view.shape[view.shape.size() - 2] == 1 ||
              order->leading == view.shape.back()) &&
             (call.crowded ? base.op == Op::kParameter : is_stored_anyway(base));
    };
    ir::Gemm gemm = call.gemm;
    gemm.beta = {.coefficient = sign};
    std::optional<StridedView> addend = view_of(call, term, is_matrix);
    if (!addend) {
      const std::optional<Scaling> scaling = match_scaling(graph_, term, gemm.beta, guards_);
      if (!scaling) return false;
      gemm.beta = scaling->factor;
      addend = view_of(call, scaling->operand, is_matrix);
      if (!addend) return false;
    }
    gemm.addend = addend->layout;
    gemm.whole_addend = addend->is_whole(result);
    if (gemm.bias && ir::batch_levels(call.node.type.shape, gemm).size() > 1) return false;
    call.gemm = std::move(gemm);
    call.node.operands.insert(call.node.operands.begin() + ir::Gemm::kAddendOperand, addend->base);
    return true;
  }

  const ir::Graph& graph_;
  const ir::Target& target_;
  const Readers readers_;
  ir::Rewriter rewriter_;
  Guards guards_;
  absl::flat_hash_map<NodeId, Call> open_;   // by the old node that is its result, if read once
  absl::flat_hash_map<NodeId, Call> gelus_;  // by the old node that ends its GELU
};

}  // namespace

ir::Graph fold_gemm_epilogues(const ir::Graph& graph, const ir::Target& target) {
  return Folder(graph, target).run();
}

}  // namespace braze::passes
