// kRepeat and kWhile: a function that is applied to its own results again and again.
//
// The body's parameter k is the node's operand k. The first operands are the state: one for each of
// the node's results, and for each of the body's outputs. The others are captures, which stay as
// they are. A counter, or the next stream of a generator, is state like any other.
#pragma once

#include <algorithm>
#include <string>

#include "absl/status/status.h"
#include "ir/function.h"

namespace braze::ir {

inline int state_count(const Node& loop) { return static_cast<int>(loop.result_types().size()); }

// Of the body: all the operands but a kRepeat's count.
inline int parameter_count(const Node& loop) {
  return static_cast<int>(loop.operands.size()) - (loop.op == Op::kRepeat ? 1 : 0);
}

inline NodeId count_operand(const Node& repeat) { return repeat.operands.back(); }

// Whether it runs once or not at all.
inline bool is_branch(const Graph& graph, const Node& loop) {
  return loop.op == Op::kRepeat && graph[count_operand(loop)].type.dtype == DType::kBool;
}

// Whether the host knows the number of steps without asking the device.
inline bool has_known_count(const Graph& graph, const Node& loop) {
  const Node& count = graph[count_operand(loop)];
  return loop.op == Op::kRepeat && (count.op == Op::kScalar || count.op == Op::kConstant);
}
inline int64_t known_count(const Graph& graph, const Node& loop, absl::Span<const Bits> scalars) {
  const Node& count = graph[count_operand(loop)];
  return static_cast<int64_t>(count.op == Op::kScalar ? scalars[scalar_slot(count)]
                                                      : constant_bits(count));
}

// The steps that totals count: one, if only the device knows.
inline int64_t counted_steps(const Graph& graph, const Node& loop) {
  constexpr int64_t kMost = int64_t{1} << 24;  // so that no total of bytes overflows
  return has_known_count(graph, loop)
             ? std::clamp<int64_t>(known_count(graph, loop, graph.scalars), 0, kMost)
             : 1;
}

// The body, with the values that this node gives its slots.
Graph body_of(const Graph& graph, const Node& loop);

// The rules that a loop has besides those of a call.
absl::Status verify_loop(const Graph& graph, const Node& loop);
std::string describe_loop(const Graph& graph, const Node& loop);

}  // namespace braze::ir
