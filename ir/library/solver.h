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
