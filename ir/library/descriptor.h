// All that the compiler knows of each op of OpKind::kLibrary. Such an op is a step of its own,
// whose operands and results are stored. Each back end has a switch on LibraryOp that says how it
// runs.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "ir/graph.h"
#include "ir/library/solver.h"
#include "ir/target.h"

namespace braze::ir {

struct LibraryDescriptor {
  Op op;
  // Its types and attributes. The number and the dtypes of its operands are those of the op table.
  absl::Status (*verify)(const Graph& graph, const Node& node);
  // In a few words: "[64,128] by [128,32], scaled, plus a bias, then GELU".
  std::string (*describe)(const Graph& graph, const Node& node);
  // The operand whose buffer its result may take if it dies there, or -1. Null: none.
  int (*overwritable_operand)(const Node& node) = nullptr;
  std::string_view fault;  // what its fault flag means; empty if it has none
  std::optional<Solver> solver;
  bool may_have_several_results = false;
  bool is_partly_undefined = false;           // some elements of its result may be anything
  std::optional<OptionalCall> optional_call;  // if a plan can do without it
};

const LibraryDescriptor& descriptor(Op op);

// What the node's fault flag means, whatever its kind. Empty if it cannot raise one.
std::string_view fault_text(const Node& node);
inline constexpr std::string_view kIndexOutOfRange = "an index is out of range";

}  // namespace braze::ir
