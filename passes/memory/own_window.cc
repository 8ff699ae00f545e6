#include "passes/memory/own_window.h"

#include <algorithm>

#include "absl/container/inlined_vector.h"
#include "ir/views.h"

namespace braze::passes {

bool reads_only_own_window(const ir::Graph& graph, ir::NodeId update,
                           absl::FunctionRef<bool(ir::NodeId)> is_loaded) {
  constexpr size_t kMaxVisits = 128;
  const ir::Node& change = graph[update];
  if (change.op != ir::Op::kUpdate) return false;
  const ir::NodeId base = ir::behind_reshapes(graph, change.operands[0]);
  const ir::Dims& window = graph[change.operands[1]].type.shape;
  // A node, and whether it is needed at the row-major position that is being written.
  using Visit = std::pair<ir::NodeId, bool>;
  absl::InlinedVector<Visit, kMaxVisits> visits = {{change.operands[1], true}};
  for (size_t next = 0; next < visits.size(); ++next) {
    const auto [id, is_aligned] = visits[next];
    if (id == base || visits.size() > kMaxVisits) return false;
    if (id < base || is_loaded(id)) continue;
    const ir::Node& node = graph[id];
    if (is_aligned && node.op == ir::Op::kSlice && node.operands[0] == change.operands[0] &&
        node.attributes == change.attributes && node.type.shape == window) {
      continue;
    }
    const bool keeps_position =
        node.op == ir::Op::kReshape || ir::kind(node.op) == ir::OpKind::kElementwise;
    for (const ir::NodeId operand : node.operands) {
      const Visit visit = {operand, is_aligned && keeps_position};
      if (std::ranges::count(visits, visit) == 0) visits.push_back(visit);
    }
  }
  return true;
}

}  // namespace braze::passes
