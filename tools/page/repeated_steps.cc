#include "tools/page/repeated_steps.h"

#include "absl/container/flat_hash_map.h"
#include "absl/strings/str_cat.h"

#include <set>
#include "absl/strings/str_join.h"
#include "ir/source_lines.h"

namespace braze::tools {
namespace {

constexpr int kLongestBlock = 512;
// Hiding fewer steps than this would not repay the frame around the block.
constexpr int kLeastHidden = 3;

int hidden(const Fold& fold) { return fold.length * (fold.count - 1); }

// Equal numbers for steps that are alike.
std::vector<int> sorts_of(const ir::Plan& plan, const std::vector<frontend::StepReport>& steps) {
  absl::flat_hash_map<std::string, int> known;
  std::vector<int> sorts;
  for (const frontend::StepReport& step : steps) {
    // Operations that the rounds share come earlier in the later ones.
    std::multiset<std::string> operations;
    for (const frontend::Operation& operation : step.operations) {
      const ir::Node& node = plan.graph[operation.node];
      operations.insert(absl::StrCat(static_cast<int>(node.op), ir::to_string(node.type),
                                     ir::to_string(operation.line)));
    }
    const std::string text = absl::StrCat(step.loop, step.schedule, step.launch, step.bytes_read,
                                          " ", absl::StrJoin(operations, " "));
    sorts.push_back(known.try_emplace(text, known.size()).first->second);
  }
  return sorts;
}

Fold best_fold_from(const std::vector<int>& sorts, int first) {
  const int size = static_cast<int>(sorts.size());
  Fold best = {.first = first, .length = 1, .count = 1};
  for (int length = 1; length <= kLongestBlock && first + 2 * length <= size; ++length) {
    int end = first + length;
    while (end < size && sorts[end] == sorts[end - length]) ++end;
    const Fold fold = {.first = first, .length = length, .count = (end - first) / length};
    if (hidden(fold) > hidden(best)) best = fold;
  }
  return best;
}

}  // namespace

std::vector<Fold> find_folds(const ir::Plan& plan, const std::vector<frontend::StepReport>& steps) {
  const std::vector<int> sorts = sorts_of(plan, steps);
  std::vector<Fold> folds;
  for (int first = 0; first < std::ssize(sorts);) {
    const Fold fold = best_fold_from(sorts, first);
    if (hidden(fold) >= kLeastHidden) folds.push_back(fold);
    first = hidden(fold) >= kLeastHidden ? fold.end() : first + 1;
  }
  return folds;
}

}  // namespace braze::tools
