// Which values of a graph a transform has to touch. A loop's state needs this before its body is
// traced, and it keeps a rule that would refuse from being asked in vain.
#pragma once

#include <algorithm>
#include <vector>

#include "absl/types/span.h"
#include "ir/graph.h"

namespace braze::frontend {

using Marks = std::vector<bool>;
inline bool any_marked(const Marks& marks) { return std::ranges::count(marks, true) > 0; }

// Whether the node is a parameter whose number is from `first` up to `end`, or is `number`.
bool is_parameter_in(const ir::Node& node, size_t first, size_t end);
inline bool is_parameter(const ir::Node& node, size_t number) {
  return is_parameter_in(node, number, number + 1);
}

// A mark for each result of each node.
class ResultMarks {
 public:
  explicit ResultMarks(const ir::Graph& graph);

  [[nodiscard]] bool operator()(ir::NodeId id, int64_t result = 0) const {
    return marks_[firsts_[id] + result];
  }
  [[nodiscard]] Marks of(ir::NodeId id) const {
    return {marks_.begin() + firsts_[id], marks_.begin() + firsts_[id + 1]};
  }
  void mark(ir::NodeId id, int64_t result = 0) { marks_[firsts_[id] + result] = true; }

 private:
  std::vector<int> firsts_;
  Marks marks_;
};

enum class Through : uint8_t { kValues, kDerivatives };

// Whether a transform has to touch the node whatever this rank gives it, and whatever it does with
// the results. The ranks cannot tell that about each other, and all have to issue the same
// collectives.
bool involves_other_ranks(const ir::Graph& graph, const ir::Node& node,
                          Through through = Through::kDerivatives);

// What depends on the marked parameters. It may mark too much within a call.
ResultMarks dependents(const ir::Graph& graph, const Marks& parameters, Through through);
// The same for a loop's body, over any number of steps. Gives a mark for each parameter.
Marks dependent_parameters(const ir::Graph& body, Marks parameters, Through through);

// What the derivatives of these nodes depend on.
ResultMarks influences(const ir::Graph& graph, absl::Span<const ir::NodeId> nodes);
// The same for the marked results of a loop. Gives a mark for each of `count` parameters.
Marks influencing_parameters(const ir::Graph& body, Marks results, size_t count);

// By node: whether it is one of these, or one of them needs its value.
Marks ancestors(const ir::Graph& graph, absl::Span<const ir::NodeId> nodes);

// The outputs that are marked. Any marks past the last output do not count.
std::vector<ir::NodeId> marked_outputs(const ir::Graph& graph, const Marks& marks);

}  // namespace braze::frontend
