// Linear solvers and decompositions.
#pragma once

#include <string>
#include <vector>

#include "absl/status/status.h"
#include "ir/graph.h"

namespace braze::ir {

enum class Solver : uint8_t {
  kSolve,
  kTriangularSolve,
  kLu,
  kDeterminant,
  kCholesky,
  kQr,
  kSvd,
  kEigh
};

// What passes may give a solver node as its one attribute.
enum class SolverForm : uint8_t {
  kPlain,
  kPairs,     // its matrices are complex, and their last axis is twice as long
  kRowMajor,  // its real, square matrix is not transposed
};
inline SolverForm solver_form(const Node& solver) {
  return solver.attributes.empty() ? SolverForm::kPlain
                                   : static_cast<SolverForm>(solver.attributes[0]);
}
inline bool solves_pairs(const Node& solver) { return solver_form(solver) == SolverForm::kPairs; }
Type as_folded_pairs(Type type);  // of a complex type; any other stays
// The type that operand `i` was traced with.
Type solver_operand(const Graph& graph, const Node& solver, size_t i);

// The matrices of a solver node's first operand, which holds them transposed.
struct SolverSize {
  int64_t batch = 0;
  int64_t rows = 0;
  int64_t columns = 0;

  static SolverSize of(const Type& operand);
};

// The types that ir/op.h gives its results. `last` is the type of its last operand.
std::vector<Type> solver_results(Solver solver, const Type& first, const Type& last);

// For the descriptors.
absl::Status verify_solver(const Graph& graph, const Node& node);
std::string describe_solver(const Graph& graph, const Node& node);

}  // namespace braze::ir
