// OpenCL C's built-in functions, and the declarations that a printed kernel needs.
#pragma once

#include "codegen/c/expression.h"
#include "codegen/opencl/printer.h"

namespace braze::codegen {

class OpenClDialect final : public Dialect {
 public:
  OpenClDialect(const ir::Kernel& kernel, const Subgroups& subgroups)
      : Dialect("static inline"), sources_(kernel.sources), subgroups_(subgroups) {}

  using Dialect::type;
  std::string type(ir::DType dtype) override;
  std::string vector_type(Words words) override;
  [[nodiscard]] const char* suffix_of_64_bits() const override { return "l"; }
  [[nodiscard]] const char* float_from_bits(ir::DType dtype) const override {
    return dtype == ir::DType::kF32 ? "as_float" : "as_double";
  }
  Expression built_in(const ir::Instruction& instruction,
                      absl::Span<const Expression> operands) override;
  [[nodiscard]] bool is_reserved(const std::string& name) const override;

  // In memory or as a parameter, where a bool has no fixed size.
  std::string stored_type(ir::DType dtype) {
    return type(dtype == ir::DType::kBool ? ir::DType::kU8 : dtype);
  }
  std::string atomic(const ir::Instruction& access);  // the function
  std::string warp_barrier();                         // the statement
  [[nodiscard]] bool uses_subgroups() const { return uses_subgroups_; }

 private:
  Expression elementwise(const ir::Instruction& instruction, absl::Span<const Expression> operands);
  std::string conversion(ir::DType from, ir::DType to);
  std::string extreme_number(ir::Op op, ir::DType dtype);
  std::string shuffle(ir::Code code, ir::DType dtype);
  std::string tanh_of(ir::DType dtype);
  std::string match_bit();
  std::string custom(int64_t source);
  void enable(const std::string& extension);

  const std::vector<ir::SourceHandle>& sources_;
  Subgroups subgroups_;
  bool uses_subgroups_ = false;
};

}  // namespace braze::codegen
