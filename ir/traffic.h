// The bytes that work has to read and write, for reports and profiles. A value counts once however
// often it is read, and only as far as a slice, a gather or a write in place can reach.
#pragma once

#include <cstdint>

#include "ir/plan.h"

namespace braze::ir {

struct Traffic {
  int64_t read = 0;
  int64_t written = 0;

  [[nodiscard]] int64_t total() const { return read + written; }
};

Traffic traffic_of(const Plan& plan, const Step& step);
// Of computing a graph's last node from its parameters, into new memory.
Traffic traffic_of_last_node(const Graph& graph);

}  // namespace braze::ir
