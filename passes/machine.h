// What passes know of where a plan will run.
#pragma once

#include <functional>
#include <string_view>

#include "ir/target.h"

namespace braze::passes {

// Asks the machine, which may load a library. It says why attention cannot be fused, or nothing.
using AttentionObstacle = std::function<std::string_view()>;

struct Machine {
  ir::Target target;
  AttentionObstacle attention_obstacle;  // empty for a target that is only described
  bool rolls_loops = true;
  bool shares_equal_scalars = true;  // see passes/rewrite/cse.h
};

}  // namespace braze::passes
