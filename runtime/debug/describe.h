// The words and figures that reports, logs and profiles share.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "absl/types/span.h"
#include "ir/plan.h"

namespace braze::runtime {

std::string counted(int64_t count, const char* one, const char* many);  // "1 kernel"
std::string readable_bytes(int64_t bytes);                              // "64.0 MiB"
std::string readable_seconds(double seconds);                           // "41.5 us"

// A copy that lives as long as the process, as the file of an ir::SourceLine must.
std::string_view lasting(const std::string& text);
// Unknown if the graph has no line for it.
ir::SourceLine line_of(const ir::Graph& graph, ir::NodeId origin);
// The known lines of the nodes, each once and in order, without those that only name data.
// `traced` is the graph that the origins of `graph` refer to.
std::vector<ir::SourceLine> lines_of(const ir::Graph& graph, absl::Span<const ir::NodeId> nodes,
                                     const ir::Graph& traced);
std::vector<ir::SourceLine> sorted_lines(std::vector<ir::SourceLine> lines);

// "model.cc:41", on one line whatever the file is called. Empty if the line is unknown.
std::string to_string(const ir::SourceLine& line);
// "model.cc:41-43, 50; layers.h:7". A long list is cut short.
std::string to_string(absl::Span<const ir::SourceLine> lines);
// " at model.cc:41", or nothing.
std::string at_line(const ir::Graph& graph, ir::NodeId origin);

// A kernel's name, a library call's operation, or "copy". The step still has its kernel.
std::string step_name(const ir::Plan& plan, const ir::Step& step);
// What the step computes, or for a copy what it makes room for.
absl::Span<const ir::NodeId> step_nodes(const ir::Step& step);

// Of the distinct values, as they are stored.
int64_t bytes_of(const ir::Graph& graph, absl::Span<const ir::NodeId> values);
// Like the bytes of the step's inputs and outputs, but only the part of each that a slice, a gather
// or a write in place can reach.
int64_t bytes_touched(const ir::Plan& plan, const ir::Step& step);

}  // namespace braze::runtime
