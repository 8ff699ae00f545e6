// Constants and arithmetic as expressions of a language in C's family.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "absl/types/span.h"
#include "ir/kernel.h"

namespace braze::codegen {

// Tightest first. Bitwise operators come late, so that they are always bracketed.
enum class Precedence : uint8_t { kPrimary, kUnary, kProduct, kSum, kComparison, kAnd, kLoose };

// Its C type is that of `dtype`, or int where that is narrower; the value is the same.
struct Expression {
  std::string text;
  ir::DType dtype = ir::DType::kI32;
  Precedence precedence = Precedence::kPrimary;

  // The text, bracketed unless it binds at least as tightly as `limit`.
  [[nodiscard]] std::string within(Precedence limit) const {
    return precedence <= limit ? text : "(" + text + ")";
  }
};

// The registers of a legalised memory access.
struct Words {
  ir::DType dtype;  // never a half type
  int count;

  static Words of(const ir::Instruction& access);
};

// What such languages spell differently, and the declarations that stand before a kernel. Each
// function gives what to print, and remembers the declarations that this needs.
class Dialect {
 public:
  virtual std::string type(ir::DType dtype) = 0;
  virtual std::string vector_type(Words words) = 0;  // of several
  std::string type(Words words) {
    return words.count == 1 ? type(words.dtype) : vector_type(words);
  }
  [[nodiscard]] virtual const char* suffix_of_64_bits() const = 0;
  // The function that takes an integer literal as the bits of an f32 or an f64.
  [[nodiscard]] virtual const char* float_from_bits(ir::DType dtype) const = 0;
  // An arithmetic instruction or an exchange that C has no operator for. A cast is then one from or
  // to f16, from bf16, or from a float to an integer, and a bitcast has a wide float on one side.
  virtual Expression built_in(const ir::Instruction& instruction,
                              absl::Span<const Expression> operands) = 0;
  // Whether a kernel's own names must keep clear of the lower-case `name`.
  [[nodiscard]] virtual bool is_reserved(const std::string& name) const = 0;

  // An inline function. `rest` is its parameters and its body. Gives the name.
  std::string define(const std::string& result, const std::string& name, const std::string& rest);
  [[nodiscard]] std::string declarations() const;

 protected:
  explicit Dialect(const char* inline_qualifiers) : inline_qualifiers_(inline_qualifiers) {}
  ~Dialect() = default;

  // Each is printed once.
  void declare_type(const std::string& text);
  void declare_function(const std::string& text);

 private:
  const char* inline_qualifiers_;
  std::vector<std::string> types_;
  std::vector<std::string> functions_;  // callees first
};

// Whether it is the C name of a maths function that an op stands for.
bool is_maths_function(const std::string& name);

Expression literal(ir::Bits bits, ir::DType dtype, const Dialect& dialect);
Expression c_cast(const Expression& operand, ir::DType dtype, Dialect& dialect);
Expression call(const std::string& function, absl::Span<const Expression> arguments,
                ir::DType result);

// An arithmetic instruction, or an exchange. Each operand is printed once.
Expression compute(const ir::Instruction& instruction, absl::Span<const Expression> operands,
                   Dialect& dialect);

}  // namespace braze::codegen
