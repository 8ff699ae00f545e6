// What reports and profiles say of a plan's steps: their names, and the bytes that they hold.
#pragma once

#include <string>

#include "absl/types/span.h"
#include "ir/plan.h"

namespace braze::ir {

// A kernel's name, the operation of a sort or a library call, or "copy". The step still has its
// launches.
std::string step_name(const Plan& plan, const Step& step);
// What the step computes, or for a copy what it makes room for.
absl::Span<const NodeId> step_nodes(const Step& step);

// Of the distinct values, as they are stored.
int64_t bytes_of(const Graph& graph, absl::Span<const NodeId> values);

// What a run allocates, apart from the workspaces of libraries.
int64_t peak_bytes(const Plan& plan);

// The values whose buffers the step's kernel writes a part of.
std::vector<NodeId> changed_in_place(const Graph& graph, const Step& step);

}  // namespace braze::ir
