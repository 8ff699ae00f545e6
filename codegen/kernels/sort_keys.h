// The keys of ir/library/sorting.h, in a kernel.
#pragma once

#include <algorithm>
#include <vector>

#include "codegen/kernels/writer.h"
#include "ir/library/sorting.h"

namespace braze::codegen {

using Exprs = std::vector<Expr>;

class SortKeys {
 public:
  // Declares the argument `flip`.
  SortKeys(KernelWriter& w, const ir::SortProblem& problem)
      : problem_(problem), key_type_(register_type(problem)), flip_(w.scalar("flip", key_type_)) {}

  // How keys lie in memory.
  static DType stored_type(const ir::SortProblem& problem) {
    return ir::unsigned_dtype(problem.key_bytes);
  }
  static DType register_type(const ir::SortProblem& problem) {
    return ir::unsigned_dtype(std::max(problem.key_bytes, 4));
  }

  [[nodiscard]] Expr load(const Array& keys, Expr index, Expr mask = {}) const {
    return keys.load(index, mask).as(key_type_);
  }

  [[nodiscard]] Expr key_of(Expr bits) const {
    const auto constant = [&](ir::Bits value) { return bits.like(static_cast<int64_t>(value)); };
    const Expr sign = constant(problem_.sign);
    if (problem_.infinity == 0) return bits ^ sign ^ flip_;
    const Expr magnitude = bits & constant(problem_.sign - 1);
    const Expr key = (bits == magnitude).select(sign + magnitude, sign - magnitude);
    const Expr largest = constant(ir::highest(stored_type(problem_)));
    return (magnitude > constant(problem_.infinity)).select(largest, key) ^ flip_;
  }

 protected:
  const ir::SortProblem& problem_;
  DType key_type_;

 private:
  Expr flip_;
};

inline Exprs values_of(const std::vector<Variable>& variables) {
  Exprs values;
  for (const Variable& variable : variables) values.push_back(variable.get());
  return values;
}

}  // namespace braze::codegen
