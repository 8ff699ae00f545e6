// A loop's body in the form that a kernel of many steps needs. In
//
//   x.set({slice(), i}, x[{slice(), i - 1}] * a[{slice(), i}])
//
// the gathers and the scatter become windows whose slots advance, since `i` is a counter and stays
// in range (advancing.cc). `x` becomes a stream, of which each step writes one window, and the read
// of the last step's window becomes a carried value (streams.cc).
#pragma once

#include <string_view>
#include <vector>

#include "ir/loop_kernel.h"
#include "ir/target.h"

namespace braze::passes {

// Completes "the loop is not one kernel because". Empty if nothing is in the way.
using Obstacle = std::string_view;

struct StepGraph {
  // Parameter k is the loop's operand k. Those past the operands are carried values of its own.
  ir::Graph graph;
  ir::LoopKernel kernel;          // as yet without a schedule
  std::vector<int64_t> slots;     // see ir::Loop::slots
  std::vector<ir::Guard> guards;  // on the outer graph's slots
  int64_t known_count = -1;
  int operands = 0;
  // Reads of a stream's window that this or a later step writes.
  struct ReadAhead {
    ir::NodeId node;
    int stream;
  };
  std::vector<ReadAhead> reads_ahead;

  [[nodiscard]] bool advances(const ir::Node& node) const;
};

// Afterwards the outputs of the graph are each state's next value, then each one's first value,
// then each one's parameter, and then a kRepeat's count.
Obstacle find_advancing_windows(const ir::Graph& outer, const ir::Node& loop,
                                const ir::Target& target, StepGraph& step);

// Follows that, and fills in the kernel's count, carried values and streams.
Obstacle find_streams(int states, StepGraph& step);

// For a state of one integer: the splat that each step adds to it, or kNoNode.
ir::NodeId increment_of(const ir::Graph& body, ir::NodeId next, int state);

}  // namespace braze::passes
