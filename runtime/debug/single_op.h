// One operation of a graph, as an eager library would run it.
#pragma once

#include <cstdint>
#include <vector>

#include "ir/graph.h"

namespace braze::runtime {

// Whether the op only makes up elements or finds them in its operand, so that storing its result
// would save its readers nothing.
constexpr bool is_read_in_place(ir::Op op) {
  using enum ir::Op;
  return op == kParameter || op == kScalar || op == kConstant || op == kIota || op == kReshape ||
         op == kBroadcast || op == kPermute || op == kSlice;
}

// Whether attribute `i` is a slot's number in a graph, and so the slot's value in the trace.
inline bool names_slot(ir::Op op, const ir::Dims& attributes, size_t i) {
  const bool has_window = op == ir::Op::kSlice || op == ir::Op::kUpdate;
  return op == ir::Op::kScalar || (op == ir::Op::kRoll && i == 1) ||
         (has_window && i % ir::kWindowAttributes == 0 && attributes[i] != ir::kNoSlot);
}

struct SingleOp {
  // The operation comes last, and is the output. Before it is what it reads in place. The stored
  // values behind those are its parameters, aligned and not donated, and it has its own slots.
  ir::Graph graph;
  std::vector<ir::NodeId> nodes;   // by node of `graph`: the node of the whole
  std::vector<ir::NodeId> inputs;  // the same, by parameter number
};
SingleOp single_op(const ir::Graph& whole, ir::NodeId id);

// Whether the op is as a program traces it, rather than one that passes make.
bool is_traced(ir::Op op);

// A RunRequest::key for any graph.
std::vector<uint64_t> key_of(const ir::Graph& graph);

}  // namespace braze::runtime
