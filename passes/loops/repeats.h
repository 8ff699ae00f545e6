// Finds the stretches of a traced graph that repeat: the steps of a plain C++ loop.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "ir/graph.h"

namespace braze::passes {

// `count` steps of `period` operations each, which are alike but for their operands and their
// slots. Positions count only the nodes that have operands.
struct Stretch {
  int start = 0;
  int period = 0;
  int count = 0;

  [[nodiscard]] int end() const { return start + period * count; }
};

class Repeats {
 public:
  Repeats(const ir::Graph& graph, int least_count, int max_period);

  // The first that starts at `from` or later, and is not one that has been found already.
  std::optional<Stretch> next(int from);

  std::vector<ir::NodeId> operations;  // by position
  std::vector<int> positions;          // by node; negative for one without operands

 private:
  [[nodiscard]] uint64_t hash_of(int start, int length) const;
  [[nodiscard]] bool is_known(int start, int period) const;
  [[nodiscard]] int matching(int start, int period) const;

  const ir::Graph& graph_;
  int least_count_;
  int max_period_;
  std::vector<int> next_alike_;
  std::vector<uint64_t> prefixes_;  // of a polynomial hash, which compares two ranges at once
  std::vector<uint64_t> powers_;
  struct Found {
    int period;
    int end;
  };
  std::vector<Found> found_;
};

}  // namespace braze::passes
