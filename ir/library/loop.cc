#include "ir/library/loop.h"

#include "absl/strings/str_cat.h"
#include "ir/library/attributes.h"
#include "support/status.h"

namespace braze::ir {

Graph body_of(const Graph& graph, const Node& loop) {
  Graph body = callee(graph, loop).body;
  const absl::Span<const int64_t> slots = call_attributes(loop).slots;
  for (size_t i = 0; i < slots.size(); ++i) body.scalars[i] = graph.scalars[slots[i]];
  return body;
}

absl::Status verify_loop(const Graph& graph, const Node& loop) {
  BRAZE_RETURN_IF_ERROR(
      require(state_count(loop) <= parameter_count(loop), "there are too few operands"));
  for (int i = 0; i < state_count(loop); ++i) {
    const Type& type = loop.result_types()[i];
    BRAZE_RETURN_IF_ERROR(require(graph[loop.operands[i]].type == type && type.size() > 0,
                                  "a part of the state is empty, or changes its type"));
  }
  if (loop.op == Op::kWhile) {
    return require(loop.result_types()[0] == Type{DType::kBool},
                   "the state does not start with a bool[]");
  }
  const Type& count = graph[count_operand(loop)].type;
  return require(count == Type{DType::kI64} || count == Type{DType::kBool},
                 "the count is not an i64[] or a bool[]");
}

std::string describe_loop(const Graph& graph, const Node& loop) {
  const std::string& name = callee(graph, loop).name;
  if (is_branch(graph, loop)) return name + ", if its side is chosen";
  if (!has_known_count(graph, loop)) return name + ", whose steps depend on the data";
  const int64_t count = known_count(graph, loop, graph.scalars);
  return absl::StrCat(name, " of ", count, count == 1 ? " step" : " steps");
}

}  // namespace braze::ir
