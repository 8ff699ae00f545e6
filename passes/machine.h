// What passes know of where a plan will run.
#pragma once

#include <functional>

#include "ir/target.h"

namespace braze::passes {

struct Machine {
  ir::Target target;
  // Asking may load the library. Empty for a target that is only described.
  std::function<bool(ir::OptionalCall)> has_library;
  bool rolls_loops = true;
  bool shares_equal_scalars = true;  // see passes/rewrite/cse.h
  bool is_memory_limited = false;    // then no plan takes more of it to be quicker
  bool is_in_loop = false;

  // A described target has every library that its figures mention.
  [[nodiscard]] bool can_call(ir::OptionalCall call) const {
    return has_library ? has_library(call) : call != ir::OptionalCall::kBf16Product;
  }
};

}  // namespace braze::passes
