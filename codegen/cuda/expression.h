// Constants and arithmetic as CUDA C++ expressions.
#pragma once

#include <cstdint>
#include <string>

#include "absl/types/span.h"
#include "codegen/cuda/helpers.h"
#include "ir/kernel.h"

namespace braze::codegen {

// Tightest first. Bitwise operators come late, so that they are always bracketed.
enum class Precedence : uint8_t { kPrimary, kUnary, kProduct, kSum, kComparison, kAnd, kLoose };

// Its C++ type is that of `dtype`, or int where that is narrower; the value is the same.
struct Expression {
  std::string text;
  ir::DType dtype = ir::DType::kI32;
  Precedence precedence = Precedence::kPrimary;

  // The text, bracketed unless it binds at least as tightly as `limit`.
  [[nodiscard]] std::string within(Precedence limit) const {
    return precedence <= limit ? text : "(" + text + ")";
  }
};

Expression literal(ir::Bits bits, ir::DType dtype);
Expression c_cast(const Expression& operand, ir::DType dtype, CudaHelpers& helpers);
Expression call(const std::string& function, absl::Span<const Expression> arguments,
                ir::DType result);

// An instruction from kCompute to kModulo, or a shuffle. Each operand is printed once.
Expression compute(const ir::Instruction& instruction, absl::Span<const Expression> operands,
                   CudaHelpers& helpers);

}  // namespace braze::codegen
