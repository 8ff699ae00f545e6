#include "frontend/trace/cuts.h"

#include <algorithm>
#include <tuple>

#include "support/unreachable.h"

namespace braze::frontend {
namespace {

// What a value keeps alive while it stays pending.
struct Backing {
  double bytes = 0;
  double pinned_bytes = 0;  // those that the program does not hold anyway
  int chain = 0;            // of operations that stay pending too
};

bool stays_pending(const Node& node, const Backing& backing, Cuts::Goal goal) {
  constexpr double kLargeValue = 4 << 20;
  constexpr double kExpansion = 16;
  constexpr double kExcerpt = 4;
  // Past this, it is a loop's state that happens to start small.
  constexpr int kLongestChain = 32;
  const auto bytes = static_cast<double>(node.bytes());
  if (node.has_several_results()) return true;
  if (goal == Cuts::Goal::kLessDepth && backing.chain >= kLongestChain) return false;
  if (ir::is_read_in_place(node.op))
    return node.op != ir::Op::kSlice || bytes * kExcerpt > backing.pinned_bytes;
  switch (goal) {
    case Cuts::Goal::kLessDepth:
    case Cuts::Goal::kFewerOperations:
      return bytes > kLargeValue && bytes > kExpansion * backing.pinned_bytes;
    case Cuts::Goal::kLessPinned:
      return bytes > 2 * backing.pinned_bytes;
    case Cuts::Goal::kSmallerPlan:
      return ir::kind(node.op) == ir::OpKind::kElementwise && bytes > kExpansion * backing.bytes;
  }
  support::unreachable();
}

}  // namespace

Cuts::Cuts(Walk& walk, Goal goal) : visits_(walk.visits()), cuts_(visits_.size() + 1) {
  find_storable(goal);
  const int never = static_cast<int>(visits_.size());
  for (int id = never; id-- > 0;) {
    const Walk::Visit& visit = visits_[id];
    Cut& cut = cuts_[id];
    if (visit.is_held()) cut.last_use = never;
    const int until = cut.is_storable ? id : std::max(id, cut.last_use);
    for (const Node* operand : visit.node->operands) {
      int& last_use = cuts_[operand->position].last_use;
      last_use = std::max(last_use, until);
    }
    const auto bytes = static_cast<double>(visit.node->bytes());
    if (visit.node->is_stored()) cuts_[cut.last_use].freed += bytes;
    if (!cut.is_storable || cut.last_use <= id) continue;
    cut.stored += bytes;
    cuts_[cut.last_use].stored -= bytes;
    ++cut.values;
    --cuts_[cut.last_use].values;
  }
  for (int id = 1; id < never; ++id) {
    cuts_[id].stored += cuts_[id - 1].stored;
    cuts_[id].freed += cuts_[id - 1].freed;
    cuts_[id].values += cuts_[id - 1].values;
  }
}

void Cuts::find_storable(Goal goal) {
  std::vector<Backing> backings(visits_.size());
  for (size_t id = 0; id < visits_.size(); ++id) {
    const Node& node = *visits_[id].node;
    const auto bytes = static_cast<double>(node.bytes());
    Backing& backing = backings[id];
    if (node.is_stored()) backing = {bytes, visits_[id].has_handle ? 0 : bytes};
    if (node.operands.empty()) continue;
    for (const Node* operand : node.operands) {
      const Backing& source = backings[operand->position];
      backing.bytes += source.bytes;
      backing.pinned_bytes += source.pinned_bytes;
      backing.chain = std::max(backing.chain, source.chain + 1);
    }
    cuts_[id].is_storable = visits_[id].is_chosen && !stays_pending(node, backing, goal);
    if (cuts_[id].is_storable) backing = {bytes, bytes};
  }
}

int Cuts::best(int first, int last) const {
  // Among equals, the source line decides before the position does.
  const auto rank = [this](int id) {
    const Location& place = visits_[id].node->site.location;
    return std::tuple(gain(id), place.line(), place.column());
  };
  int found = -1;
  for (int id = std::max(first, 0); id <= last; ++id) {
    if (!cuts_[id].is_storable || cuts_[id].values == 0) continue;
    if (found < 0 || (gain(id) >= gain(found) && rank(id) >= rank(found))) found = id;
  }
  return found;
}

Tensors Cuts::take(int after) {
  Tensors values;
  for (int id = 0; id <= after; ++id) {
    if (!cuts_[id].is_storable || cuts_[id].last_use <= after) continue;
    visits_[id].output = true;
    values.push_back(handle_on(*visits_[id].node));
  }
  return values;
}

}  // namespace braze::frontend
