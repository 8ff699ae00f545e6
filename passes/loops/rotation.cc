#include "passes/loops/rotation.h"

#include <algorithm>
#include <numeric>

namespace braze::passes {
namespace {

void separate_outputs(ir::Plan& body) {
  const auto states = std::ssize(body.graph.outputs);
  std::vector<bool> is_taken(body.buffers.size());
  for (ir::NodeId& output : body.graph.outputs) {
    const int buffer = body.places[output].buffer;
    if (body.buffers[buffer].parameter < states && !is_taken[buffer]) {
      is_taken[buffer] = true;
      continue;
    }
    const ir::Node source = body.graph[output];
    const ir::NodeId copy =
        body.graph.add({ir::Op::kReshape, source.type, {output}, {}, source.origin});
    body.places.push_back({.buffer = static_cast<int>(body.buffers.size())});
    body.buffers.push_back({.bytes = source.type.bytes()});
    body.steps.push_back({.kind = ir::Step::Kind::kCopy, .inputs = {output}, .outputs = {copy}});
    output = copy;
  }
}

// A part of the state that the body does not read is written straight into its own memory.
void assign_roles(const ir::Plan& body, ir::Rotation& rotation) {
  const int states = static_cast<int>(body.graph.outputs.size());
  std::vector<bool> is_read(states);
  for (const ir::Buffer& buffer : body.buffers) {
    const bool is_state = buffer.parameter >= 0 && buffer.parameter < states;
    rotation.buffer_roles.push_back(is_state ? buffer.parameter : -1);
    if (is_state) is_read[buffer.parameter] = true;
  }
  for (int state = 0; state < states; ++state) {
    const ir::NodeId output = body.graph.outputs[state];
    rotation.roles.push_back({.bytes = body.graph[output].type.bytes()});
    int& role = rotation.buffer_roles[body.places[output].buffer];
    if (role < 0 && !is_read[state]) role = state;
  }
  for (size_t buffer = 0; buffer < body.buffers.size(); ++buffer) {
    if (body.buffers[buffer].parameter >= 0 || rotation.buffer_roles[buffer] >= 0) continue;
    rotation.buffer_roles[buffer] = static_cast<int>(rotation.roles.size());
    rotation.roles.push_back({body.buffers[buffer].bytes, rotation.scratch_bytes});
    rotation.scratch_bytes += ir::round_up(body.buffers[buffer].bytes, ir::kPlaceAlignment);
  }
}

void measure_cycles(int states, ir::Rotation& rotation) {
  constexpr int64_t kLongPeriod = int64_t{1} << 30;
  int64_t spare_bytes = 0;
  std::vector<bool> seen(rotation.roles.size());
  for (int first = 0; first < states; ++first) {
    int length = 0;
    int in_state = 0;
    for (int role = first; !seen[role]; role = rotation.roles[role].source) {
      seen[role] = true;
      ++length;
      in_state += role < states ? 1 : 0;
    }
    if (length > 0) rotation.period = std::min(std::lcm(rotation.period, length), kLongPeriod);
    if (in_state > 1) spare_bytes = std::max(spare_bytes, rotation.roles[first].bytes);
  }
  rotation.spare_offset = rotation.scratch_bytes;
  rotation.scratch_bytes += spare_bytes;
}

}  // namespace

ir::Rotation rotate_buffers(ir::Plan& body) {
  separate_outputs(body);
  ir::Rotation rotation;
  assign_roles(body, rotation);
  const int states = static_cast<int>(body.graph.outputs.size());
  std::vector<int> takers(rotation.roles.size(), -1);
  for (int state = 0; state < states; ++state) {
    const int source = rotation.buffer_roles[body.places[body.graph.outputs[state]].buffer];
    rotation.roles[state].source = source;
    takers[source] = state;
  }
  // A buffer that hands its memory to the state gets what the state has left, which is as large.
  for (int role = states; role < std::ssize(takers); ++role) {
    int& source = rotation.roles[role].source;
    for (source = role; takers[source] >= 0;) source = takers[source];
  }
  measure_cycles(states, rotation);
  return rotation;
}

}  // namespace braze::passes
