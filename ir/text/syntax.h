// The text of a graph as plain data, with operations by name and nothing checked but the grammar.
// Saved programs are upgraded in this form, so an old file need not be a valid graph of today.
//
//   source 0 name "C-escaped text"   # of custom operations, which name it by this number
//   function 0 twice {               # calls name it by this number, and come after it
//     %0 = f32[4,8] parameter {0, 16, 0}
//     %1 = f32[4,8] add %0, %0
//     return %1
//   }
//   scalars 0x3f000000, 2            # the bits of each slot
//   guard $0 == 0x3f000000           # or !=, or against "$1" or "$1 + 2", or "$0 & mask"
//   %0 = f32[4,8] parameter {0, 16, 0}
//   %1 = f32[4,8] scalar {0}
//   %2 = f32[4,8] call %1 {0}
//   %3 = (f32[4,8], f32[4,8]) qr %0
//   %4 = f32[4,8] result %3 {1}
//   return %4, %2
//
// Braces hold the attributes of ir/op.h. A value's name is any run of letters, digits and
// underscores.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "ir/graph.h"

namespace braze::ir {

inline constexpr size_t kMaxGraphTextBytes = size_t{64} << 20;

struct NodeSyntax {
  std::vector<Type> types;  // one for each result
  std::string op;
  absl::InlinedVector<NodeId, 4> operands;  // positions of earlier nodes
  Dims attributes;
  std::string comment;  // what follows the '#'
  int line = 0;         // of the text
};

struct BodySyntax {
  std::string name;  // of a function
  std::vector<Bits> scalars;
  std::vector<Guard> guards;
  std::vector<NodeSyntax> nodes;
  std::vector<NodeId> outputs;
  std::vector<SourceLine> lines;  // by node, of a loop's body. They are no part of the text.
};

struct GraphSyntax {
  std::vector<SourceHandle> sources;
  std::vector<BodySyntax> functions;
  BodySyntax main;
};

absl::StatusOr<GraphSyntax> parse_syntax(std::string_view text);
std::string to_string(const GraphSyntax& syntax);
std::string to_string(const NodeSyntax& node, NodeId id);  // one line, without a line break

// "line N: message"
absl::Status error_at_line(int line, absl::string_view message);

}  // namespace braze::ir
