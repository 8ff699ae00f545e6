// A step that runs the plan of a loop's body again and again. See ir/loop_plan.h.
//
// The body's table is made from the outer one, and its buffers lie in the loop's results and its
// scratch. So nothing is allocated, and the launches of a few steps repeat exactly, which lets a
// GPU record them once.
#pragma once

#include <memory>
#include <vector>

#include "ir/library/loop.h"
#include "ir/loop_plan.h"
#include "runtime/execute/executable.h"

namespace braze::runtime {

class PreparedLoop {
 public:
  // The plan outlives it.
  PreparedLoop(const ir::Plan& plan, const ir::Step& step, ExecutableHandle body,
               bool records_conditions);

  [[nodiscard]] const Executable& body() const { return *body_; }
  // Whether only the device knows how many steps there are.
  [[nodiscard]] bool asks_device() const { return !ir::has_known_count(plan_.graph, node_); }
  // Whether all of it can be one recording, whose size does not depend on the number of steps.
  [[nodiscard]] bool can_be_recorded() const { return can_be_recorded_; }

  absl::Status run(const Turn& turn, const FrameLayout& layout, Table table) const;

 private:
  class Run;

  const ir::Plan& plan_;
  const ir::Step& step_;
  const ir::Loop& loop_;
  const ir::Node& node_;
  ExecutableHandle body_;
  bool can_be_recorded_;
};

}  // namespace braze::runtime
