#include "passes/rewrite/solver_guards.h"

#include <algorithm>
#include <limits>

#include "absl/container/flat_hash_map.h"
#include "ir/library/small_solver.h"
#include "ir/library/solver.h"
#include "passes/route/match.h"

namespace braze::passes {
namespace {

using ir::NodeId;
using ir::Op;

bool is_solver(const ir::Node& node) {
  return kind(node.op) == ir::OpKind::kLibrary && ir::as_library(node.op) == ir::LibraryOp::kSolver;
}

// Replaces the node's matrices, and gives a flag for each: whether all that the solver reads is
// finite.
NodeId guard_operand(Replacement& out, ir::Node& node) {
  const NodeId a = node.operands[0];
  const ir::Type type = out.type(a);
  const int64_t rank = type.rank();
  const auto positions = [&](const ir::Dims& shape) {
    return out.broadcast(out.add({Op::kIota, {ir::DType::kI64, shape}}), type.shape);
  };
  const NodeId row = positions({type.shape[rank - 2], 1});
  const NodeId place = positions({type.shape[rank - 1]});
  // Where the real part of the row's element on the diagonal lies.
  const NodeId diagonal = ir::solves_pairs(node) ? out.elementwise(Op::kAdd, {row, row}) : row;
  NodeId read = a;
  // The lower triangle, of a matrix that is given transposed.
  if (node.op == Op::kCholesky || node.op == Op::kEigh) {
    read = out.elementwise(Op::kSelect, {out.elementwise(Op::kLessEqual, {diagonal, place}), a,
                                         out.constant(0, type)});
  }
  const NodeId infinity = out.constant(std::numeric_limits<double>::infinity(), type);
  const NodeId is_finite =
      out.elementwise(Op::kLess, {out.elementwise(Op::kAbs, {read}), infinity});
  ir::Node all{Op::kMin, out.type(is_finite), {is_finite}, {rank - 2, rank - 1}};
  all.type.shape[rank - 2] = all.type.shape[rank - 1] = 1;
  const NodeId is_sound = out.add(std::move(all));
  const NodeId identity = out.cast(out.elementwise(Op::kEqual, {diagonal, place}), type.dtype);
  node.operands[0] =
      out.elementwise(Op::kSelect, {out.broadcast(is_sound, type.shape), read, identity});
  return is_sound;
}

// Substitution takes any values, and a generated solver guards itself. Nor does either need a copy
// of its matrix in LAPACK's order.
void read_in_place(Replacement& out, ir::Node& node) {
  if (ir::solver_form(node) != ir::SolverForm::kPlain ||
      out.graph()[node.operands[0]].op != Op::kPermute)
    return;
  node.operands[0] = out.transpose(node.operands[0]);
  node.attributes = {static_cast<int64_t>(ir::SolverForm::kRowMajor)};
}

NodeId guard_result(Replacement& out, NodeId result, NodeId is_sound) {
  const ir::Type type = out.type(result);
  ir::Dims shape = out.type(is_sound).shape;
  shape.resize(type.rank());
  const NodeId condition = out.broadcast(out.reshape(is_sound, shape), type.shape);
  return out.elementwise(
      Op::kSelect,
      {condition, result, out.constant(std::numeric_limits<double>::quiet_NaN(), type)});
}

}  // namespace

ir::Graph guard_solvers(ir::Graph graph, const ir::Target& target) {
  if (std::ranges::none_of(graph.nodes, is_solver)) return graph;
  ir::Rewriter rewriter(graph);
  absl::flat_hash_map<NodeId, NodeId> flags;  // by solver
  for (NodeId id = 0; id < graph.size(); ++id) {
    ir::Node node = rewriter.translate(id);
    Replacement out(rewriter, id);
    if (node.op == Op::kTriangularSolve ||
        (is_solver(node) && ir::SmallSolver::of(graph, graph[id], target))) {
      read_in_place(out, node);
    } else if (is_solver(node)) {
      if (ir::solver_form(node) == ir::SolverForm::kRowMajor) {
        node.operands[0] = out.transpose(node.operands[0]);
        node.attributes.clear();
      }
      flags[id] = guard_operand(out, node);
    }
    const auto flag = flags.find(node.op == Op::kResult ? graph[id].operands[0] : id);
    const bool is_guarded =
        flag != flags.end() && !node.has_several_results() && ir::is_float(node.type.dtype);
    const NodeId value = out.add(std::move(node));
    rewriter.replace(id, is_guarded ? guard_result(out, value, flag->second) : value);
  }
  return std::move(rewriter).finish();
}

}  // namespace braze::passes
