// Keeps laziness safe in loops that never evaluate, by evaluating the loop's state once the work
// pending behind it is deep, or is all that keeps much memory alive.
#pragma once

#include <algorithm>
#include <cstdint>

#include "frontend/trace/node.h"

namespace braze::frontend {

// Deeper than any one expression, and shallow enough to plan and compile in a moment.
inline constexpr int32_t kFlushDepth = 512;

// A stored node's Node::pressure: its share of the memory that pending work may pin.
float pressure_of(const Node& stored, int64_t memory_limit);

// Measures the work pending behind `tensor`, and evaluates part of it if there is too much.
void flush(const Tensor& tensor);

// Called on each new operation. The estimates count a node once for each path to it, and go stale
// when other tensors are evaluated, so they only say when to measure.
inline void limit_pending_work(const Tensor& tensor) {
  Node& node = *Access::pointer(tensor);
  int32_t depth = 0;
  float pressure = 0;
  for (const Tensor& handle : node.operands) {
    const Node& operand = *Access::pointer(handle);
    node.trace = std::max(node.trace, operand.trace);
    depth = std::max(depth, operand.depth.load(std::memory_order_relaxed));
    pressure += operand.pressure.load(std::memory_order_relaxed);
  }
  if (node.is_tracer()) return;
  depth += node.length();
  node.depth.store(depth, std::memory_order_relaxed);
  node.pressure.store(pressure, std::memory_order_relaxed);
  if (depth > kFlushDepth || pressure >= 1) flush(tensor);
}

}  // namespace braze::frontend
