// What reports and profiles say of a plan's steps: their names, and the bytes that they move.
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
// Like the bytes of the step's inputs and outputs, but only the part of each that a slice, a gather
// or a write in place can reach.
int64_t bytes_touched(const Plan& plan, const Step& step);

// What a run allocates, apart from the workspaces of libraries.
int64_t peak_bytes(const Plan& plan);

}  // namespace braze::ir
