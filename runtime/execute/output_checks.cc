#include "runtime/execute/output_checks.h"

#include <algorithm>
#include <bit>

#include "absl/container/flat_hash_map.h"
#include "ir/attributes.h"
#include "ir/dependencies.h"

namespace braze::runtime {
namespace {

using CheckLists = absl::InlinedVector<Checks, 2>;

// For each output, the distinct lists of the arguments that it depends on. Empty if no argument has
// any. The traced graph decides, since a plan merges work that is independent.
std::vector<CheckLists> inherited_checks(const Request& request) {
  std::vector<Checks> by_argument;
  for (size_t i = 0; i < request.arguments.size(); ++i) {
    const Checks& checks = request.arguments[i].value->checks;
    if (checks == nullptr) continue;
    const bool repeats = i > 0 && checks == request.arguments[i - 1].value->checks;
    Checks left = repeats && !by_argument.empty() ? by_argument[i - 1] : unsettled(checks);
    if (left == nullptr) continue;
    by_argument.resize(request.arguments.size());
    by_argument[i] = std::move(left);
  }
  if (by_argument.empty()) return {};

  const ir::Graph& graph = request.computation.graph();
  const auto checks_of = [&](ir::NodeId id) -> const Checks& {
    return by_argument[ir::parameter_info(graph[id]).number];
  };
  std::vector<ir::NodeId> sources;
  for (ir::NodeId id = 0; id < graph.size(); ++id) {
    if (graph[id].op == ir::Op::kParameter && checks_of(id) != nullptr) sources.push_back(id);
  }
  std::vector<CheckLists> by_output;
  for (const std::vector<int>& positions : ir::sources_of_outputs(graph, sources)) {
    CheckLists& lists = by_output.emplace_back();
    for (const int position : positions) {
      const Checks& checks = checks_of(sources[position]);
      if (std::ranges::find(lists, checks) == lists.end()) lists.push_back(checks);
    }
  }
  return by_output;
}

// The lists of a model's state have most of their checks in common. So each check is looked up once
// for all the outputs, and a list is then a set of bits.
class CheckMerger {
 public:
  Checks merged(const CheckLists& lists, std::vector<Check> newest) {
    if (newest.empty() && lists.size() <= 1) return lists.empty() ? nullptr : lists[0];
    Members members;
    for (const Checks& list : lists) {
      const Members& own = members_of(list);
      members.resize(std::max(members.size(), own.size()));
      std::ranges::transform(own, members, members.begin(), std::bit_or());
    }
    auto all = std::make_shared<std::vector<Check>>();
    for (size_t word = 0; word < members.size(); ++word) {
      for (uint64_t bits = members[word]; bits != 0; bits &= bits - 1)
        all->push_back(*checks_[word * kWordBits + std::countr_zero(bits)]);
    }
    std::ranges::move(newest, std::back_inserter(*all));
    return all;
  }

 private:
  using Members = std::vector<uint64_t>;
  static constexpr size_t kWordBits = 64;

  const Members& members_of(const Checks& list) {
    const auto [found, is_new] = lists_.try_emplace(list.get());
    Members& members = found->second;
    if (!is_new) return members;
    members.resize((checks_.size() + list->size()) / kWordBits + 1);
    for (const Check& check : *list) {
      const size_t number = numbers_.try_emplace(check.fault.get(), checks_.size()).first->second;
      if (number == checks_.size()) checks_.push_back(&check);
      members[number / kWordBits] |= uint64_t{1} << number % kWordBits;
    }
    return members;
  }

  std::vector<const Check*> checks_;
  absl::flat_hash_map<const Fault*, size_t> numbers_;
  absl::flat_hash_map<const std::vector<Check>*, Members> lists_;
};

}  // namespace

void attach_checks(const Executable& executable, const Request& request, const Frame& frame,
                   absl::Span<Value> outputs) {
  const auto has_checks = [](const Argument& argument) {
    return argument.value->checks != nullptr;
  };
  if (frame.faults().empty() && std::ranges::none_of(request.arguments, has_checks)) return;
  std::vector<CheckLists> inherited = inherited_checks(request);
  if (inherited.empty() && frame.faults().empty()) return;
  inherited.resize(outputs.size());
  const std::vector<std::vector<int>>& own = executable.plan().output_checks;
  CheckMerger merger;
  for (size_t i = 0; i < outputs.size(); ++i) {
    // Outputs with the same checks share one list, so that the next run has few to merge.
    if (i > 0 && inherited[i] == inherited[i - 1] && own[i] == own[i - 1]) {
      outputs[i].checks = outputs[i - 1].checks;
      continue;
    }
    std::vector<Check> made;
    for (const int check : own[i]) {
      const std::shared_ptr<FaultFlag>& fault = frame.faults()[check];
      if (fault->state() != Fault::State::kClear)
        made.push_back(executable.check(check, request.computation, fault));
    }
    outputs[i].checks = merger.merged(inherited[i], std::move(made));
  }
}

}  // namespace braze::runtime
