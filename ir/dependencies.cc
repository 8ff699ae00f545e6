#include "ir/dependencies.h"

#include <algorithm>
#include <utility>

namespace braze::ir {
namespace {

// Nodes share the sets of their operands, so the usual graph has few.
struct SourceSet {
  int source = 0;
  int source_end = 0;
  absl::InlinedVector<int, 2> subsets;
  int last_visitor = -1;
};

}  // namespace

std::vector<std::vector<int>> sources_of_outputs(const Graph& graph,
                                                 absl::Span<const NodeId> sources) {
  std::vector<SourceSet> sets(1);
  std::vector<int> set_of(graph.size());
  int next_source = 0;
  for (NodeId id = 0; id < graph.size(); ++id) {
    SourceSet set;
    for (const NodeId operand : graph[id].operands) {
      const int subset = set_of[operand];
      if (subset != 0 && (set.subsets.empty() || set.subsets.back() != subset)) {
        set.subsets.push_back(subset);
      }
    }
    if (next_source < std::ssize(sources) && sources[next_source] == id) {
      set.source = next_source;
      while (next_source < std::ssize(sources) && sources[next_source] == id) ++next_source;
      set.source_end = next_source;
    } else if (set.subsets.size() <= 1) {
      set_of[id] = set.subsets.empty() ? 0 : set.subsets[0];
      continue;
    }
    set_of[id] = static_cast<int>(sets.size());
    sets.push_back(std::move(set));
  }

  std::vector<std::vector<int>> by_output(graph.outputs.size());
  std::vector<int> pending;
  for (int output = 0; output < std::ssize(graph.outputs); ++output) {
    pending = {set_of[graph.outputs[output]]};
    while (!pending.empty()) {
      SourceSet& set = sets[pending.back()];
      pending.pop_back();
      if (std::exchange(set.last_visitor, output) == output) continue;
      for (int source = set.source; source < set.source_end; ++source) {
        by_output[output].push_back(source);
      }
      pending.insert(pending.end(), set.subsets.begin(), set.subsets.end());
    }
    std::ranges::sort(by_output[output]);
  }
  return by_output;
}

float needed_of_operand(float before, Op op, float needed, int64_t size, int64_t operand_size) {
  const float counted =
      needed * static_cast<float>(size) / static_cast<float>(std::max<int64_t>(operand_size, 1));
  switch (kind(op)) {
    case OpKind::kElementwise:
    case OpKind::kReduction:
    case OpKind::kScan:
      return std::max(before, needed);
    case OpKind::kView:
      // Excerpts tend to take different parts, and other readers the same.
      return std::min(1.F, op == Op::kSlice || op == Op::kGather ? before + counted
                                                                 : std::max(before, counted));
    case OpKind::kCall:
      return size == operand_size ? std::max(before, needed) : 1;
    case OpKind::kSource:
    case OpKind::kScatter:
    case OpKind::kAssembly:
    case OpKind::kPairs:
    case OpKind::kRangeSum:
    case OpKind::kContraction:
    case OpKind::kLibrary:
    case OpKind::kResult:
      return 1;
  }
  support::unreachable();
}

}  // namespace braze::ir
