// The elements that one thread computes in one step, found as lowering will find them.
#pragma once

#include <vector>

#include "absl/container/flat_hash_set.h"
#include "passes/loops/step_graph.h"

namespace braze::passes {

class StepWalk {
 public:
  struct Element {
    ir::NodeId node;
    ir::Coordinates at;
    uint64_t mask = 0;  // see ir::mask_of()
  };

  StepWalk(const StepGraph& step, int64_t max_work) : graph_(step.graph), max_work_(max_work) {}

  // Adds the element and all that it reads. False once that is more work than allowed.
  bool add(ir::NodeId node, ir::Coordinates at);
  // The same for each of the elements that belong to `row`.
  bool add(ir::NodeId node, const ir::Share& share, ir::Index row);
  // Whether each element of the node that has been reached belongs to `row`.
  bool reaches_only(ir::NodeId node, const ir::Share& share, ir::Index row);

  ir::IndexPool pool;
  // See ir::LoopKernel::lanes.
  int lanes = 1;
  bool is_whole_warp = false;
  ir::Index lane = ir::IndexPool::kZero;
  std::vector<Element> elements;
  int64_t work = 0;  // in instructions

 private:
  [[nodiscard]] bool can_count(const ir::Read& read) const;

  const ir::Graph& graph_;
  int64_t max_work_;
  absl::flat_hash_set<std::pair<ir::NodeId, ir::Index>> counted_;
  absl::flat_hash_set<std::tuple<ir::NodeId, ir::Index, uint64_t>> seen_;
};

}  // namespace braze::passes
