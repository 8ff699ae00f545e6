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

// Once complex numbers are pairs, the last axis of a solver's complex matrices is twice as long,
// and the node has the attribute {1}.
inline bool solves_pairs(const Node& solver) { return !solver.attributes.empty(); }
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
