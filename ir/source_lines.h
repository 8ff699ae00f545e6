// The lines and the scopes of the user's program that nodes come from.
#pragma once

#include <string>
#include <vector>

#include "absl/types/span.h"
#include "ir/graph.h"

namespace braze::ir {

// Unknown if the graph has no line for it.
SourceLine line_of(const Graph& graph, NodeId origin);
// The known lines of the nodes, each once and in order, without those that only name data.
// `traced` is the graph that the origins of `graph` refer to.
std::vector<SourceLine> lines_of(const Graph& graph, absl::Span<const NodeId> nodes,
                                 const Graph& traced);
std::vector<SourceLine> sorted_lines(std::vector<SourceLine> lines);

// "model.cc:41", on one line and in UTF-8 whatever the file is called. Empty if the line is
// unknown.
std::string to_string(const SourceLine& line);
// "model.cc:41-43, 50; layers.h:7". A long list is cut short.
std::string to_string(absl::Span<const SourceLine> lines);

// The scopes of the nodes, each once and in the nodes' order. The arguments are as for lines_of.
std::vector<std::string_view> scopes_of(const Graph& graph, absl::Span<const NodeId> nodes,
                                        const Graph& traced);
// "`place` in layer.3/norm, layer.3/attention", on one line and in UTF-8. A long list is cut short.
std::string in_scopes(const std::string& place, absl::Span<const std::string_view> scopes);
std::string in_scope(const std::string& place, const SourceLine& line);
// " at model.cc:41 in layer.3", less the parts that are unknown.
std::string at_line(const Graph& graph, NodeId origin);

}  // namespace braze::ir
