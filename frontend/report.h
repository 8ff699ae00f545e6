// A plan, in the words of the program that asked for it.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "frontend/call.h"
#include "ir/plan.h"

namespace braze::frontend {

struct Explained {
  ir::Plan plan;
  std::vector<Site> sites;  // by ir::Node::origin
  size_t reused = 0;        // outputs, at the end, that are stored without being asked for
};

int count_steps(const ir::Plan& plan, ir::Step::Kind kind);
int64_t bytes_moved(const ir::Plan& plan);
std::string report_text(const Explained& explained);
std::string report_dot(const Explained& explained);

}  // namespace braze::frontend
