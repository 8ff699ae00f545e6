// How a kRepeat or a kWhile runs: inside one kernel, or as a plan of its body that runs many times.
#pragma once

#include <vector>

#include "ir/loop_kernel.h"
#include "ir/plan.h"

namespace braze::ir {

// Where the body's buffers are. A run may leave its outputs in other buffers than its state came
// in, so rather than copying them, the buffers exchange their memory between runs.
//
// A role is a part of the state, or one of the body's new buffers. At first the state's roles have
// the memory of the loop's results, and the others have the step's scratch.
struct Rotation {
  struct Role {
    int64_t bytes = 0;
    int64_t scratch_offset = 0;
    int source = 0;  // the role whose memory this one has in the next run
  };
  std::vector<Role> roles;        // the state comes first
  std::vector<int> buffer_roles;  // by the body's buffer; negative for a capture
  int64_t period = 1;             // the runs after which each role has its first memory again
  // Room for a part of the state while it changes places with another.
  int64_t spare_offset = 0;
  int64_t scratch_bytes = 0;
};

struct Loop {
  NodeId node = kNoNode;
  // Its parameter k is the node's operand k, and its outputs are the next state.
  Plan body;
  // By the body's slot: the outer one, or kNoSlot where the value is that in the body's graph.
  std::vector<int64_t> slots;
  // The parts of the state whose results start with their operands' values.
  struct Start {
    int state = 0;
    bool may_overwrite = true;
  };
  std::vector<Start> starts;

  // The body's one step does the whole loop, and becomes a step of the outer plan.
  bool is_one_kernel = false;
  std::string_view why_not_one_kernel;  // static, and completes "because"

  // One run of the body takes up to this many steps. If several, a slot says how many.
  int64_t steps_per_run = 1;
  int64_t steps_slot = -1;
  int64_t first_step_slot = -1;  // and one says how many came before, if the body needs that
  // Of a kWhile. If several, a run after the last step changes nothing, and they are whole periods.
  int64_t runs_per_test = 1;
  Rotation rotation;
};

// Of a loop node of the plan.
const Loop& loop_of(const Plan& plan, NodeId node);
// Null unless the step runs a loop, in one kernel or not.
const Loop* loop_of(const Plan& plan, const Step& step);

// The position in Plan::checks of the node's first. A loop has one for each of its body's.
int first_check(const Plan& plan, NodeId node);

// The operation that Plan::checks[check] stands for, perhaps in a loop's body. Its origin is one of
// `lines`, or of the traced graph if that is null.
struct CheckedNode {
  const Node* node;
  const Graph* lines;
};
CheckedNode checked_node(const Plan& plan, int check);

}  // namespace braze::ir
