// The FILE of `braze inspect` and `braze run`: a dump, text IR or a saved program.
#pragma once

#include <optional>
#include <string>

#include "braze/program.h"
#include "ir/graph.h"

namespace braze::tools {

struct GraphFile {
  ir::Graph graph;     // with a line for each node
  std::string target;  // that a dump was made on, or empty
  std::optional<Program> saved;
};

// Goes by the file's contents, whatever its name.
GraphFile read_graph_file(const std::string& path);

// The parameters of a dump or of text IR are the program's inputs, by their numbers.
Program program_of(const GraphFile& file);

}  // namespace braze::tools
