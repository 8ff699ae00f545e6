#include "passes/loops/repeats.h"

#include <algorithm>

#include "absl/container/flat_hash_map.h"
#include "absl/hash/hash.h"
#include "ir/attributes.h"

namespace braze::passes {
namespace {

// A step seldom has more operations than this that are like its first.
constexpr int kMaxCandidates = 48;

ir::Dims fixed_attributes(const ir::Node& node) {
  ir::Dims attributes = node.attributes;
  ir::for_each_slot(node.op, attributes, [](int64_t& slot) { slot = 0; });
  return attributes;
}

}  // namespace

Repeats::Repeats(const ir::Graph& graph, int least_count, int max_period)
    : positions(graph.size(), -1),
      graph_(graph),
      least_count_(least_count),
      max_period_(max_period),
      prefixes_{0},
      powers_{1} {
  constexpr uint64_t kBase = 0x9e3779b97f4a7c15;
  absl::flat_hash_map<uint64_t, int> latest;
  for (ir::NodeId id = 0; id < graph.size(); ++id) {
    const ir::Node& node = graph[id];
    if (node.operands.empty()) continue;
    const int position = positions[id] = static_cast<int>(operations.size());
    operations.push_back(id);
    const uint64_t hash =
        absl::HashOf(node.op, node.type, node.operands.size(), fixed_attributes(node));
    prefixes_.push_back(prefixes_.back() * kBase + hash);
    powers_.push_back(powers_.back() * kBase);
    next_alike_.push_back(-1);
    if (const auto [entry, is_new] = latest.try_emplace(hash, position); !is_new) {
      next_alike_[std::exchange(entry->second, position)] = position;
    }
  }
}

uint64_t Repeats::hash_of(int start, int length) const {
  return prefixes_[start + length] - prefixes_[start] * powers_[length];
}

bool Repeats::is_known(int start, int period) const {
  return std::ranges::any_of(found_, [&](const Found& found) {
    return start + period <= found.end && period % found.period == 0;
  });
}

// How many operations from `start` on are like the one `period` later.
int Repeats::matching(int start, int period) const {
  int position = start;
  for (; position + period < std::ssize(operations); ++position) {
    const ir::Node& a = graph_[operations[position]];
    const ir::Node& b = graph_[operations[position + period]];
    if (a.op != b.op || a.type != b.type || a.results != b.results ||
        a.operands.size() != b.operands.size() || fixed_attributes(a) != fixed_attributes(b)) {
      break;
    }
  }
  return position - start;
}

std::optional<Stretch> Repeats::next(int from) {
  const int size = static_cast<int>(operations.size());
  for (int start = from; start < size; ++start) {
    std::erase_if(found_, [&](const Found& found) { return found.end <= start; });
    int alike = next_alike_[start];
    for (int tried = 0; alike >= 0 && tried < kMaxCandidates; ++tried, alike = next_alike_[alike]) {
      const int period = alike - start;
      const int compared = period * (least_count_ - 1);
      if (period > max_period_ || alike + compared > size) break;
      if (hash_of(start, compared) != hash_of(alike, compared) || is_known(start, period)) continue;
      const int length = matching(start, period) + period;
      found_.push_back({period, start + length});
      return Stretch{start, period, length / period};
    }
  }
  return std::nullopt;
}

}  // namespace braze::passes
