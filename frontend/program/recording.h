// What a Program is made of: a graph that belongs to no device, and what it has captured.
#pragma once

#include <functional>
#include <string_view>
#include <vector>

#include "braze/program.h"
#include "frontend/files/io.h"
#include "frontend/trace/random_streams.h"
#include "ir/graph.h"

namespace braze::frontend {

struct Recording {
  // Each replay takes `count` streams, and puts the first in a slot that only kScalar nodes read.
  struct Draws {
    StreamCounter counter;
    int64_t slot = 0;
    uint64_t count = 0;
  };

  // Its first nodes are its parameters, in order: the inputs, then the constants. Each node is its
  // own origin, and has a line.
  ir::Graph graph;
  // By node: the public function that made it. The text lives as long as the process.
  std::vector<std::string_view> names;
  std::vector<Site> sites;  // the same two as the trace holds them; empty for a loaded program
  int input_count = 0;
  Tensors constants;  // some may not be evaluated yet
  std::vector<Draws> draws;
  Device device = Device::cpu();  // where it runs if it has no inputs

  [[nodiscard]] int parameter_count() const {
    return input_count + static_cast<int>(constants.size());
  }
};

// All of these throw at the current call.
Recording record_function(const std::function<Tensors(const Tensors&)>& f, const Tensors& examples);
// Adds the recorded operations to the trace, rather than running them.
Tensors retrace(const Recording& recording, const Tensors& parameters, Device device);

void write_recording(const Recording& recording, Sink sink);
Recording read_recording(Source& source);

Program make_program(Recording recording);
const Recording& recording_of(const Program& program);

}  // namespace braze::frontend
