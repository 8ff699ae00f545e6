// A traced function: a graph that belongs to no device, and the tensors that it has captured, which
// have become parameters (closure conversion). Programs and composites are made of one.
#pragma once

#include <vector>

#include "absl/functional/function_ref.h"
#include "frontend/trace/node.h"
#include "frontend/trace/trace_scope.h"
#include "ir/graph.h"

namespace braze::frontend {

struct Recording {
  // Each replay takes `count` streams, and puts the first in a slot that only kScalar nodes read.
  struct Draws {
    StreamCounter counter;
    int64_t slot = 0;
    uint64_t count = 0;
  };

  // Its first nodes are its parameters, in order: the inputs, then the captures. Each node is its
  // own origin, and has a line. Only effects, and what they need, may lead to no output.
  ir::Graph graph;
  int input_count = 0;
  Tensors captures;  // some may be pending, and some may be tracers of an enclosing function
  std::vector<Draws> draws;
  Device device = Device::cpu();  // where it runs if it has no inputs
  std::string shard_owner;        // "1 of 4", if it takes that rank's shard

  [[nodiscard]] int parameter_count() const {
    return input_count + static_cast<int>(captures.size());
  }
};

// These throw at the current call.

// Calls `f` once, on placeholders like the examples.
Recording record_function(absl::FunctionRef<Tensors(const Tensors&)> f,
                          absl::Span<const Tensor> examples,
                          TraceScope::Kind kind = TraceScope::Kind::kFunction);

// What leads from placeholders of the scope, which is still open, to the outputs. The first streams
// of its draws are among the inputs.
Recording record_body(const TraceScope& scope, const Tensors& inputs, const Tensors& outputs);

// Adds the recorded operations to the trace, each with its own line, rather than running them.
Tensors retrace(const Recording& recording, const Tensors& parameters, Device device);
// The same on its own device, and with its own captures.
Tensors retrace_on(const Recording& recording, Tensors inputs);

// For a call or a loop: its function, and the attributes that give it the body's scalars.
Callee callee_from(std::string name, ir::Graph body, ir::Dims& attributes);
// Records one, whose operands are the inputs, the body's captures, and any count.
Tensors record_call(ir::Op op, std::string name, Recording body, Tensors inputs,
                    const Tensor* count = nullptr);

}  // namespace braze::frontend
