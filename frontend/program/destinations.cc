#include "frontend/program/destinations.h"

#include "frontend/device/devices.h"
#include "frontend/trace/evaluate.h"
#include "frontend/trace/walk.h"

namespace braze::frontend {
namespace {

runtime::Buffer writable_buffer(const Tensor& tensor, size_t number) {
  const Node& node = node_of(tensor);
  if (node.size == 0) return {};
  const TraceLock lock;
  if (!node.value.buffer.is_borrowed() || node.value.buffer.is_read_only()) {
    fail("destination ", number, " is not a tensor that borrow() made from a pointer to non-const");
  }
  return node.value.buffer;
}

}  // namespace

std::vector<runtime::Buffer> destination_buffers(const Tensors& destinations,
                                                 const ir::Graph& graph, Device device) {
  if (destinations.size() != graph.outputs.size()) {
    fail("the numbers of results and destinations differ: ", graph.outputs.size(), " and ",
         destinations.size());
  }
  std::vector<runtime::Buffer> buffers;
  for (const Tensor& destination : destinations) {
    const size_t number = buffers.size();
    const std::string type = ir::to_string(graph[graph.outputs[number]].type);
    if (describe(destination) != type || destination.device() != device) {
      fail("destination ", number, " is ", describe(destination), " on ",
           describe(destination.device()), ", but the result is ", type, " on ", describe(device));
    }
    const runtime::Buffer buffer = writable_buffer(destination, number);
    for (size_t other = 0; other < number; ++other) {
      if (buffer.overlaps(buffers[other]))
        fail("destinations ", other, " and ", number, " overlap");
    }
    buffers.push_back(buffer);
  }
  return buffers;
}

std::vector<runtime::Value> sound_values(const Tensors& parameters) {
  std::vector<runtime::Value> values;
  for (const Tensor& parameter : parameters) {
    runtime::Value value = stored(parameter);
    if (runtime::unsettled(value.checks) != nullptr) check(open(parameter.device()).synchronize());
    throw_if_failed(value.checks);
    values.push_back({std::move(value.buffer)});
  }
  return values;
}

}  // namespace braze::frontend
