// What passes know of where a plan will run.
#pragma once

#include <functional>
#include <string_view>

#include "ir/target.h"

namespace braze::passes {

// Asks the machine, which may load a library. It says why cuDNN cannot be used, or nothing.
using AttentionObstacle = std::function<std::string_view()>;

struct Machine {
  ir::Target target;
  AttentionObstacle attention_obstacle;  // empty for a target that is only described
  bool rolls_loops = true;
  bool shares_equal_scalars = true;  // see passes/rewrite/cse.h
  bool is_memory_limited = false;    // then no loop takes more of it to be quicker
};

}  // namespace braze::passes
