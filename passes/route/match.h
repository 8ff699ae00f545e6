// What the routing passes recognise patterns and write their replacements with.
#pragma once

#include <initializer_list>
#include <optional>
#include <vector>

#include "ir/library/layout.h"
#include "ir/rewriter.h"

namespace braze::passes {

using Guards = std::vector<ir::Guard>;

// The scalar or constant that fills all of `id`, through any views; else null.
const ir::Node* uniform_source(const ir::Graph& graph, ir::NodeId id);

// The dtype from which `id` is converted, beneath any strided views.
std::optional<ir::DType> converted_from(const ir::Graph& graph, ir::NodeId id);
// The same, if that widens a half type to f32.
std::optional<ir::DType> widened_from(const ir::Graph& graph, ir::NodeId id);

// The half type that both operands of a kMatmul have, or are widened from.
std::optional<ir::DType> half_of_operands(const ir::Graph& graph, const ir::Node& matmul);

// The number that fills all of `id` in this run. Adds the guard that keeps it so.
std::optional<double> read_number(const ir::Graph& graph, ir::NodeId id, Guards& guards);

struct Scaling {
  ir::NodeId operand;
  ir::Factor factor;
};
// Sees `id` as an operand times a number, where the number joins `outer`. BLAS skips what a zero
// multiplies, NaNs too, and a huge divisor has no reciprocal, so the number has to be of moderate
// size. The guards added keep the answer the same, but leave the number free otherwise.
std::optional<Scaling> match_scaling(const ir::Graph& graph, ir::NodeId id, ir::Factor outer,
                                     Guards& guards);

// The same for a positive number. A softmax can then take its maximum before it scales.
std::optional<Scaling> match_positive_scaling(const ir::Graph& graph, ir::NodeId id,
                                              ir::Factor outer, Guards& guards);

// Who reads each node of a graph that has no dead nodes.
class Readers {
 public:
  explicit Readers(const ir::Graph& graph);

  // In ascending order, without repeats. The caller counts as the reader graph.size().
  [[nodiscard]] absl::Span<const ir::NodeId> of(ir::NodeId id) const { return readers_[id]; }
  // Whether only `root` and the nodes themselves read `nodes`, so that they go when `root` does.
  [[nodiscard]] bool only_feed(absl::Span<const ir::NodeId> nodes, ir::NodeId root) const;

 private:
  std::vector<absl::InlinedVector<ir::NodeId, 2>> readers_;
};

// Adds nodes to the new graph in place of one old node. Every id is one of the new graph.
class Replacement {
 public:
  Replacement(ir::Rewriter& rewriter, ir::NodeId old) : rewriter_(rewriter), old_(old) {}

  [[nodiscard]] const ir::Graph& graph() const { return rewriter_.result(); }
  [[nodiscard]] ir::Type type(ir::NodeId id) const { return graph()[id].type; }

  ir::NodeId add(ir::Node node) { return rewriter_.add(old_, std::move(node)); }
  void guard(const Guards& guards);
  // Has the type of its last operand, unless it compares.
  ir::NodeId elementwise(ir::Op op, std::initializer_list<ir::NodeId> operands);
  ir::NodeId constant(double value, const ir::Type& type);
  // These give `id` itself when there is nothing to do.
  ir::NodeId cast(ir::NodeId id, ir::DType dtype);
  ir::NodeId reshape(ir::NodeId id, const ir::Dims& shape);
  ir::NodeId broadcast(ir::NodeId id, const ir::Dims& shape);
  // Exchanges the last two axes.
  ir::NodeId transpose(ir::NodeId id);
  // With `fill` after the end of its last two axes, up to those multiples.
  ir::NodeId pad(ir::NodeId id, int64_t row_multiple, int64_t column_multiple, ir::Bits fill = 0);
  // The first `rank` axes shrink to extent 1 where `id` only repeats itself along them.
  ir::NodeId drop_repeats(ir::NodeId id, int rank);
  // The same views of the narrow value, for a node that converted_from() knows.
  ir::NodeId before_widening(ir::NodeId id);

 private:
  ir::Rewriter& rewriter_;
  ir::NodeId old_;
};

}  // namespace braze::passes
