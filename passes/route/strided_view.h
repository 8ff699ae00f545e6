// Sees a chain of views as strides over the value beneath it, which is how libraries take operands.
#pragma once

#include <optional>

#include "absl/functional/function_ref.h"

#include "ir/accesses.h"
#include "ir/library/layout.h"

namespace braze::passes {

struct StridedView {
  ir::NodeId base = ir::kNoNode;  // taken to be dense
  ir::Dims shape;
  ir::Layout layout;     // an axis of extent 1 has stride 0
  int64_t multiple = 0;  // divides the start in every run; 0 if the start is always 0

  static StridedView whole(const ir::Graph& graph, ir::NodeId id);
  [[nodiscard]] bool is_whole(const ir::Graph& graph) const;
};

// Reshapes, broadcasts, permutations and slices.
bool is_strided_view(ir::Op op);

// `view`, seen through `node`, which is one of those. Nothing if strides cannot express it.
std::optional<StridedView> apply_view(StridedView view, const ir::Node& node);
std::optional<StridedView> reshape_view(StridedView view, const ir::Dims& shape);

// Whether the value is in memory whoever reads it.
bool is_stored_anyway(const ir::Node& node);

// The view of `id` over the deepest base for which `accept` holds.
std::optional<StridedView> find_view(const ir::Graph& graph, ir::NodeId id,
                                     absl::FunctionRef<bool(const StridedView&)> accept);

// The same for a library's operand, whose base will be stored: so no stride is negative, and
// nothing is computed only to be sliced away.
std::optional<StridedView> find_operand(const ir::Graph& graph, ir::NodeId id,
                                        absl::FunctionRef<bool(const StridedView&)> accept);

// How the last two axes of a view lie in memory. Nothing if no library could take them.
std::optional<ir::MatrixOrder> order_of(const StridedView& view);
// The operand as such matrices. The node itself, stored dense, always is one.
StridedView matrix_operand(const ir::Graph& graph, ir::NodeId id);
// Whether every row of such matrices, or every column if they are transposed, starts on a multiple
// of 16 bytes.
bool is_aligned(const ir::Graph& graph, const StridedView& matrices);

// The view of `id` over the deepest base of all.
StridedView deepest_view(const ir::Graph& graph, ir::NodeId id);

// What `id` shows overlapping windows of, before any padding, as a convolution's operand does. No
// node if it is no such view. See windows_along() in frontend/ops/windows.cc for their form.
ir::NodeId source_of_windows(const ir::Graph& graph, ir::NodeId id);

// Whether both have the same elements in the same order, as far as strides can tell.
bool are_one_view(const ir::Graph& graph, ir::NodeId a, ir::NodeId b);

// The element of the value beneath the views of `id` that its element `at` is. Unlike strides,
// index expressions can follow every chain of views.
ir::Access beneath_views(ir::IndexPool& pool, const ir::Graph& graph, ir::NodeId id,
                         ir::Coordinates at);

// The elements of `view` that are not repeats along a broadcast axis.
int64_t distinct_elements(const StridedView& view);

}  // namespace braze::passes
