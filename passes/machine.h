// What passes know of where a plan will run.
#pragma once

#include <functional>

#include "ir/target.h"

namespace braze::passes {

struct Machine {
  ir::Target target;
  // Asking may load the library. Empty for a target that is only described.
  std::function<bool()> has_attention_library;
  // The same for one that multiplies bf16 matrices into f32, where the target itself has none.
  std::function<bool()> has_bf16_library;
  bool rolls_loops = true;
  bool shares_equal_scalars = true;  // see passes/rewrite/cse.h
  bool is_memory_limited = false;    // then no loop takes more of it to be quicker
};

}  // namespace braze::passes
