// The dependencies among kernels while they are being joined.
#pragma once

#include <vector>

namespace braze::passes {

// An acyclic graph whose vertices can be merged. Each has a level above those of its producers,
// which bounds the search for a cycle.
class ClusterOrder {
 public:
  explicit ClusterOrder(int size);

  // `consumer` has no consumers of its own yet.
  void add_edge(int producer, int consumer);

  // The vertex that `vertex` has become part of.
  int find(int vertex);
  [[nodiscard]] int level(int leader) const { return levels_[leader]; }

  // Whether no path leads from one to the other through a third. A long search gives up with no.
  bool can_merge(int a, int b);
  void merge(int into, int from);

 private:
  std::vector<int> parents_;
  std::vector<int> levels_;
  std::vector<std::vector<int>> producers_;
  std::vector<std::vector<int>> consumers_;
};

}  // namespace braze::passes
