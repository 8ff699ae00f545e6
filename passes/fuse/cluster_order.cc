#include "passes/fuse/cluster_order.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "absl/container/flat_hash_set.h"

namespace braze::passes {
namespace {

constexpr size_t kMaxSearched = 256;

void append(std::vector<int>& to, std::vector<int>& from) {
  if (to.size() < from.size()) to.swap(from);
  to.insert(to.end(), from.begin(), from.end());
  from = {};
}

}  // namespace

ClusterOrder::ClusterOrder(int size)
    : parents_(size), levels_(size), producers_(size), consumers_(size) {
  std::iota(parents_.begin(), parents_.end(), 0);
}

void ClusterOrder::add_edge(int producer, int consumer) {
  producer = find(producer);
  producers_[consumer].push_back(producer);
  consumers_[producer].push_back(consumer);
  levels_[consumer] = std::max(levels_[consumer], levels_[producer] + 1);
}

int ClusterOrder::find(int vertex) {
  while (parents_[vertex] != vertex) vertex = parents_[vertex] = parents_[parents_[vertex]];
  return vertex;
}

bool ClusterOrder::can_merge(int a, int b) {
  if (levels_[a] > levels_[b]) std::swap(a, b);
  absl::flat_hash_set<int> seen = {b};
  std::vector<int> pending = {b};
  while (!pending.empty()) {
    const int vertex = pending.back();
    pending.pop_back();
    for (int producer : producers_[vertex]) {
      producer = find(producer);
      if (producer == a && vertex != b) return false;
      if (levels_[producer] > levels_[a] && seen.insert(producer).second) {
        pending.push_back(producer);
      }
    }
    if (seen.size() > kMaxSearched) return false;
  }
  return true;
}

void ClusterOrder::merge(int into, int from) {
  parents_[from] = into;
  append(producers_[into], producers_[from]);
  append(consumers_[into], consumers_[from]);
  levels_[into] = std::min(levels_[into], levels_[from]);
  const int before = levels_[into];
  for (const int producer : producers_[into]) {
    if (find(producer) != into)
      levels_[into] = std::max(levels_[into], levels_[find(producer)] + 1);
  }
  if (levels_[into] == before) return;

  std::vector<int> raised = {into};
  while (!raised.empty()) {
    const int vertex = raised.back();
    raised.pop_back();
    for (int consumer : consumers_[vertex]) {
      consumer = find(consumer);
      if (consumer == vertex || levels_[consumer] > levels_[vertex]) continue;
      levels_[consumer] = levels_[vertex] + 1;
      raised.push_back(consumer);
    }
  }
}

}  // namespace braze::passes
