// What the transforms know about each operation. Rules are written with ordinary operations, so
// their results can be transformed again. Throughout, a null tensor stands for zeros.
//
// To add a rule, add a row to the file of its family in rules/. An elementwise function needs only
// its partial derivative. A row with a jvp and no vjp gets the transpose of its jvp.
#pragma once

#include "absl/types/span.h"
#include "frontend/trace/interpreter.h"

namespace braze::frontend {

class Cotangents;  // see cotangents.h
struct Rules;

// An operation that has been recorded, at which a derivative is taken.
struct Step {
  Operation operation;
  const Rules* rules;
  Tensors x;  // its operands
  Tensors y;  // its results
};

// An operation under vmap. A value that differs between the examples has one more axis than in the
// graph, which comes first.
struct Batch {
  Operation operation;
  int64_t size;
  Tensors x;

  [[nodiscard]] bool is_mapped(size_t i) const {
    return x[i].ndim() > operation.operand_type(i).rank();
  }
  [[nodiscard]] Tensor mapped(size_t i) const;  // broadcast, if the examples share it
  // If it is mapped, with ones after that axis, so that it broadcasts with values of this rank.
  [[nodiscard]] Tensor aligned(size_t i, int rank) const;
  [[nodiscard]] Tensors all_mapped() const;
  // Records the operation with that axis added to its results.
  [[nodiscard]] Tensors apply(Tensors operands, Extents attributes) const;
};

enum class Derivative : uint8_t {
  kByRule,
  kZero,    // it gives no floats, or is constant between its jumps
  kOfBody,  // calls and loops: the transforms look inside
};

// `t` times the derivative by operand `i`.
using Partial = Tensor (*)(const Step& step, int i, const Tensor& t);
using JvpRule = Tensors (*)(const Step& step, const Tensors& tangents);
using VjpRule = void (*)(const Step& step, const Tensors& cotangents, Cotangents& sums);
using BatchRule = Tensors (*)(const Batch& batch);

struct Rules {
  ir::Op op;
  Derivative derivative = Derivative::kByRule;
  JvpRule jvp = nullptr;
  VjpRule vjp = nullptr;
  BatchRule batch = nullptr;  // none if it has no operands
  Partial partial = nullptr;  // for the jvp and vjp that a family shares
};

// The table. It has a row for each op that a trace can hold, and none for those that passes make.
const Rules* find_rules(ir::Op op);
// For a call, these are the rules of its composite, if that has any.
const Rules& rules_of(const ir::Graph& graph, const ir::Node& node);

}  // namespace braze::frontend
