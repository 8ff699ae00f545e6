// What a pipeline of tiles needs of a product's operands, and how long it takes. Routing, fusion
// and scheduling all ask this, and so agree.
#pragma once

#include <optional>

#include "absl/functional/function_ref.h"
#include "ir/contraction.h"
#include "ir/schedule.h"

namespace braze::passes {

// The deepest value beneath the views of the operand that the tensor memory accelerator could read,
// if it were stored. An index may pick the matrices. The search ends at what `is_stored`.
std::optional<ir::StoredMatrices> find_stored_matrices(
    const ir::Graph& graph, ir::NodeId operand, int depth_axis,
    absl::FunctionRef<bool(ir::NodeId)> is_stored);

struct TileProblem {
  ir::ProductShape shape;
  ir::DType operands;
  int result_bytes;
  int products = 1;           // in one kernel
  bool needs_panels = false;  // the right operand is transposed, so a tile has whole panels of it
  double epilogue_cost = 0;   // in instructions for each element
};

struct ProductTile {
  int rows = 0;
  int columns = 0;  // of all the kernel's products
  double time = 0;  // of the launch
};

ProductTile quickest_tile(const TileProblem& problem, const ir::Target& target);

// Of the launch, if only the tensor cores or the memory limited it.
double least_time(const TileProblem& problem, const ir::Target& target);

}  // namespace braze::passes
