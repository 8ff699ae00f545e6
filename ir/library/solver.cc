#include "ir/library/solver.h"

#include "absl/strings/str_cat.h"
#include "ir/library/descriptor.h"
#include "ir/library/layout.h"
#include "support/status.h"

namespace braze::ir {

Type as_folded_pairs(Type type) {
  if (is_complex(type.dtype)) type.shape.back() *= 2;
  type.dtype = part_type(type.dtype);
  return type;
}

Type solver_operand(const Graph& graph, const Node& solver, size_t i) {
  Type type = graph[solver.operands[i]].type;
  if (solves_pairs(solver) && type.rank() > 0) {
    type.dtype = complex_type(type.dtype);
    type.shape.back() /= 2;
  }
  return type;
}

SolverSize SolverSize::of(const Type& operand) {
  const size_t batch_rank = operand.shape.size() - 2;
  return {.batch = product(absl::MakeConstSpan(operand.shape).first(batch_rank)),
          .rows = operand.shape.back(),
          .columns = operand.shape[batch_rank]};
}

std::vector<Type> solver_results(Solver solver, const Type& first, const Type& last) {
  const auto [batch, m, n] = SolverSize::of(first);
  const auto batch_of = [&](std::initializer_list<int64_t> inner) {
    Type type{first.dtype, {first.shape.begin(), first.shape.end() - 2}};
    type.shape.insert(type.shape.end(), inner);
    return type;
  };
  const Type values = {part_type(first.dtype), batch_of({n}).shape};
  switch (solver) {
    case Solver::kSolve:
    case Solver::kTriangularSolve:
      return {batch_of({last.shape[last.rank() - 2], n})};
    case Solver::kLu:
      return {first, {DType::kI32, batch_of({n}).shape}};
    case Solver::kDeterminant:
      return {batch_of({})};
    case Solver::kCholesky:
      return {first};
    case Solver::kQr:
      return {first, batch_of({std::min(m, n), m})};
    case Solver::kSvd:
      return {first, batch_of({n, n}), values};
    case Solver::kEigh:
      return {first, values};
  }
  support::unreachable();
}

absl::Status verify_solver(const Graph& graph, const Node& node) {
  const Type a = solver_operand(graph, node, 0);
  const Type b = solver_operand(graph, node, node.operands.size() - 1);
  const bool is_folded = node.attributes == Dims{static_cast<int64_t>(SolverForm::kPairs)} &&
                         node.op != Op::kDeterminant &&
                         as_folded_pairs(a) == graph[node.operands.front()].type &&
                         as_folded_pairs(b) == graph[node.operands.back()].type;
  const bool is_row_major = node.attributes == Dims{static_cast<int64_t>(SolverForm::kRowMajor)} &&
                            node.op != Op::kQr && node.op != Op::kSvd && !is_complex(a.dtype);
  BRAZE_RETURN_IF_ERROR(require((node.attributes.empty() || is_folded || is_row_major) &&
                                    a.rank() >= 2 && is_wide_float(part_type(a.dtype)),
                                "a solver takes f32, f64 or complex matrices and no attributes"));
  const SolverSize size = SolverSize::of(a);
  const bool fits = node.op == Op::kQr ||
                    (node.op == Op::kSvd ? size.rows >= size.columns : size.rows == size.columns);
  BRAZE_RETURN_IF_ERROR(
      require(fits && is_library_extent(size.rows) && is_library_extent(size.columns),
              "the matrix has the wrong shape"));
  BRAZE_RETURN_IF_ERROR(require(b.rank() == a.rank(), "the ranks differ"));
  std::vector<Type> results = solver_results(*descriptor(node.op).solver, a, b);
  BRAZE_RETURN_IF_ERROR(require(node.operands.size() == 1 || b == results[0],
                                "the right-hand sides do not fit the matrix"));
  if (is_folded) std::ranges::transform(results, results.begin(), as_folded_pairs);
  return require(node.result_types() == results, "the result has the wrong type");
}

std::string describe_solver(const Graph& graph, const Node& node) {
  const SolverSize size = SolverSize::of(solver_operand(graph, node, 0));
  std::string text = absl::StrCat("[", size.rows, ",", size.columns, "]");
  if (size.batch > 1) absl::StrAppend(&text, ", ", size.batch, " times");
  return text;
}

}  // namespace braze::ir
