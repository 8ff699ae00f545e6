// CUDA's built-in functions, and the declarations that stand in for its headers.
#pragma once

#include <string>
#include <vector>

#include "codegen/cuda/ptx.h"
#include "ir/kernel.h"

namespace braze::codegen {

class CudaHelpers final : public Dialect {
 public:
  explicit CudaHelpers(const ir::Kernel& kernel)
      : Dialect("__device__ __forceinline__"), sources_(kernel.sources) {}

  using Dialect::type;
  std::string type(ir::DType dtype) override;
  std::string vector_type(Words words) override;
  [[nodiscard]] const char* suffix_of_64_bits() const override { return "ll"; }
  [[nodiscard]] const char* float_from_bits(ir::DType dtype) const override {
    return dtype == ir::DType::kF32 ? "__uint_as_float" : "__longlong_as_double";
  }
  Expression built_in(const ir::Instruction& instruction,
                      absl::Span<const Expression> operands) override;
  [[nodiscard]] bool is_reserved(const std::string& name) const override;

  std::string tile_maps(int64_t count);             // the type of that parameter
  std::string load(Words words, ir::Space space);   // (address, mask)
  std::string store(Words words, ir::Space space);  // (address, value, mask)
  std::string atomic(ir::Op op, ir::DType dtype);   // (address, value)

 private:
  Expression elementwise(const ir::Instruction& instruction, absl::Span<const Expression> operands);
  Expression bitcast(const Expression& value, ir::DType to);
  Expression exchange(const ir::Instruction& instruction, const Expression& value);

  std::string half_to_float(ir::DType half);
  std::string float_to_f16();
  std::string saturate(ir::DType from, ir::DType to);
  std::string binary(const ir::Instruction& instruction);  // see ptx_binary()
  std::string fma_pairs(ir::DType half);
  std::string match_bit(int bit);
  std::string rough(ir::Code code);                     // kRoughExp2 or kRoughReciprocal
  std::string out_of_line(ir::Op op, ir::DType dtype);  // a maths function
  std::string custom(int64_t source);                   // the function of an ir::Op::kCustom

  const std::vector<ir::SourceHandle>& sources_;
};

// The form of a C maths function for this float type: "expf" or "exp".
std::string cuda_maths_name(const std::string& function, ir::DType dtype);

}  // namespace braze::codegen
