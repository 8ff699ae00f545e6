// Tracing has written complex arithmetic on the parts. What is left only moves complex values, or
// is a transform or a solver. Each such node gets both forms, its parts and its pairs, and dead
// code removal keeps the ones that are read.
#include "passes/rewrite/complex.h"

#include <algorithm>

#include "ir/attributes.h"
#include "ir/contraction.h"
#include "ir/fourier.h"
#include "ir/function.h"
#include "ir/library/solver.h"
#include "ir/views.h"
#include "passes/rewrite/dead_code.h"
#include "passes/rewrite/fourier.h"
#include "passes/route/fft_calls.h"

namespace braze::passes {
namespace {

using ir::Graph;
using ir::Node;
using ir::NodeId;
using ir::Op;

bool gives_complex(const Node& node) {
  return std::ranges::any_of(node.result_types(), ir::is_complex, &ir::Type::dtype);
}

bool has_complex(const Graph& graph) {
  return std::ranges::any_of(graph.nodes, gives_complex) ||
         std::ranges::any_of(graph.functions,
                             [](const auto& function) { return has_complex(function->body); });
}

ir::Type as_pairs(ir::Type type) {
  if (is_complex(type.dtype)) type.shape.push_back(2);
  type.dtype = part_type(type.dtype);
  return type;
}

class ComplexExpansion {
 public:
  ComplexExpansion(const Graph& graph, const Machine& machine)
      : graph_(graph), machine_(machine), rewriter_(graph), parts_(graph.size()) {}

  Graph run() && {
    for (NodeId id = 0; id < graph_.size(); ++id) {
      Replacement out(rewriter_, id);
      rewriter_.replace(id, expand(out, id));
    }
    return std::move(rewriter_).finish();
  }

 private:
  // Both give the pairs.
  NodeId from_parts(NodeId id, const ComplexFormula& value) {
    parts_[id] = {value.real.id(), value.imaginary.id()};
    return value.pairs().id();
  }
  NodeId from_pairs(NodeId id, const Formula& value) {
    const Formula pairs = value.reshaped(as_pairs(graph_[id].type).shape);
    if (is_complex(graph_[id].type.dtype)) parts_[id] = {pairs.part(0).id(), pairs.part(1).id()};
    return pairs.id();
  }

  // A real value is both of its own.
  ComplexFormula parts_of(Replacement& out, NodeId id) const {
    if (!is_complex(graph_[id].type.dtype)) return {{out, rewriter_[id]}, {out, rewriter_[id]}};
    return {{out, parts_[id][0]}, {out, parts_[id][1]}};
  }

  ComplexFormula on_each_part(Replacement& out, const Node& view) const {
    std::array<Node, 2> nodes = {view, view};
    for (size_t i = 0; i < view.operands.size(); ++i) {
      const auto [real, imaginary] = parts_of(out, view.operands[i]);
      nodes[0].operands[i] = real.id();
      nodes[1].operands[i] = imaginary.id();
    }
    nodes[0].type.dtype = nodes[1].type.dtype = part_type(view.type.dtype);
    return {{out, out.add(nodes[0])}, {out, out.add(nodes[1])}};
  }

  // It may work in place, so it changes the pairs.
  static void change_both_parts(Replacement& out, Node& node) {
    if (node.op == Op::kUpdate) return ir::WindowAxis().append_to(node.attributes);
    const ir::Dims points = out.type(node.operands[1]).shape;
    ir::Dims own = points;
    own.back() = 1;
    node.attributes.push_back(std::ssize(points) - 1);
    for (size_t i = 2; i < node.operands.size(); ++i)
      node.operands[i] = out.broadcast(out.reshape(node.operands[i], own), points);
  }

  NodeId solver(Replacement& out, NodeId id, Node node) {
    for (size_t i = 0; i < node.operands.size(); ++i) {
      const ir::Type folded = ir::as_folded_pairs(graph_[graph_[id].operands[i]].type);
      node.operands[i] = out.reshape(node.operands[i], folded.shape);
    }
    node.attributes = {static_cast<int64_t>(ir::SolverForm::kPairs)};
    node.type = ir::as_folded_pairs(node.type);
    std::ranges::transform(node.results, node.results.begin(), ir::as_folded_pairs);
    const Formula solved(out, out.add(std::move(node)));
    return graph_[id].has_several_results() ? solved.id() : from_pairs(id, solved);
  }

  NodeId expand(Replacement& out, NodeId id) {
    const Node& old = graph_[id];
    Node node = rewriter_.translate(id);
    if (old.op == Op::kReal || old.op == Op::kImag)
      return parts_[old.operands[0]][old.op == Op::kReal ? 0 : 1];
    if (old.op == Op::kFft && suits_fft_library(graph_, id, machine_))
      return from_pairs(id, call_fft_library({out, node.operands[0]}, old));
    if (old.op == Op::kFft) {
      const ComplexFormula result =
          expand_fft(parts_of(out, old.operands[0]), old, machine_.target);
      return gives_complex(old) ? from_parts(id, result) : result.real.id();
    }
    if (!gives_complex(old)) return out.add(std::move(node));
    if (old.op == Op::kComplex)
      return from_parts(id, {{out, node.operands[0]}, {out, node.operands[1]}});
    if (old.op == Op::kScalar || old.op == Op::kConstant || old.type.size() == 0) {
      node.type.dtype = part_type(node.type.dtype);
      const Formula real(out, old.type.size() == 0 ? out.constant(0, node.type) : out.add(node));
      return from_parts(id, {real, real.like(0)});
    }
    if (old.op == Op::kUpdate || kind(old.op) == ir::OpKind::kScatter) {
      change_both_parts(out, node);
    } else if (kind(old.op) == ir::OpKind::kView) {
      const NodeId pairs = from_parts(id, on_each_part(out, old));
      return old.op == Op::kReshape ? out.reshape(node.operands[0], as_pairs(old.type).shape)
                                    : pairs;
    } else if (kind(old.op) == ir::OpKind::kLibrary && !ir::is_loop(old.op)) {
      return solver(out, id, std::move(node));
    }
    node.type = old.op == Op::kResult ? out.graph()[node.operands[0]].results[ir::result_index(old)]
                                      : as_pairs(node.type);
    std::ranges::transform(node.results, node.results.begin(), as_pairs);
    const Formula pairs(out, out.add(std::move(node)));
    return old.has_several_results() ? pairs.id() : from_pairs(id, pairs);
  }

  const Graph& graph_;
  const Machine& machine_;
  ir::Rewriter rewriter_;  // gives the pairs
  std::vector<std::array<NodeId, 2>> parts_;
};

}  // namespace

Graph expand_complex(Graph graph, const Machine& machine) {
  if (!has_complex(graph)) return graph;
  // Where the values of a body lie is not known yet.
  Machine of_bodies = machine;
  of_bodies.target.libraries.long_ffts = false;
  for (ir::FunctionHandle& function : graph.functions) {
    if (!has_complex(function->body)) continue;
    Graph body =
        expand_complex(ir::inline_calls(function->body, ir::is_fusible_attention), of_bodies);
    function = ir::make_function(function->name, std::move(body));
  }
  return remove_dead_nodes(ComplexExpansion(graph, machine).run());
}

Graph interleave_stored_pairs(Graph graph) {
  std::vector<NodeId> stored = graph.outputs;
  for (const Node& node : graph.nodes) {
    if (kind(node.op) == ir::OpKind::kLibrary)
      stored.insert(stored.end(), node.operands.begin(), node.operands.end());
  }
  for (NodeId& id : stored) id = ir::behind_reshapes(graph, id);
  std::erase_if(stored, [&](NodeId id) {
    return !is_wide_float(graph[id].type.dtype) || !ir::joins_pairs(graph, graph[id]);
  });
  if (stored.empty()) return graph;
  std::ranges::sort(stored);
  ir::Rewriter rewriter(graph);
  for (NodeId id = 0; id < graph.size(); ++id) {
    Node node = rewriter.translate(id);
    if (std::ranges::binary_search(stored, id)) {
      const ir::Dims shape(node.type.shape.begin(), node.type.shape.end() - 1);
      for (NodeId& operand : node.operands)
        operand = Replacement(rewriter, id).reshape(operand, shape);
      node.op = Op::kInterleave;
      node.attributes.clear();
    }
    rewriter.replace(id, std::move(node));
  }
  return std::move(rewriter).finish();
}

}  // namespace braze::passes
