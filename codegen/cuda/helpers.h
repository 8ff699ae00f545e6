// The declarations that stand before a printed kernel, in place of CUDA's headers.
#pragma once

#include <string>
#include <vector>

#include "codegen/cuda/ptx.h"
#include "ir/kernel.h"

namespace braze::codegen {

// Each function gives the name to print, and remembers the declaration that the name needs.
class CudaHelpers {
 public:
  explicit CudaHelpers(const ir::Kernel& kernel) : sources_(kernel.sources) {}

  std::string type(ir::DType dtype);
  std::string type(Words words);
  std::string tile_maps(int64_t count);  // the type of that parameter

  std::string half_to_float(ir::DType half);
  std::string float_to_f16();
  std::string saturate(ir::DType from, ir::DType to);
  std::string binary(const ir::Instruction& instruction);  // see ptx_binary()
  std::string fma_pairs(ir::DType half);
  std::string match_bit(int bit);
  std::string rough(ir::Code code);                     // kRoughExp2 or kRoughReciprocal
  std::string out_of_line(ir::Op op, ir::DType dtype);  // a maths function
  std::string wrapping_abs(ir::DType dtype);

  std::string load(Words words, ir::Space space);   // (address, mask)
  std::string store(Words words, ir::Space space);  // (address, value, mask)
  std::string atomic(ir::Op op, ir::DType dtype);   // (address, value)

  std::string custom(int64_t source);  // the function of an ir::Op::kCustom

  [[nodiscard]] std::string declarations() const;

  // Any other function. `rest` is its parameters and its body.
  std::string define(const std::string& result, const std::string& name, const std::string& rest);

 private:
  std::vector<std::string> aliases_;
  std::vector<std::string> functions_;  // callees first
  const std::vector<ir::SourceHandle>& sources_;
};

// The form of a C maths function for this float type: "expf" or "exp".
std::string cuda_maths_name(const std::string& function, ir::DType dtype);

// Whether a kernel's own names must keep clear of the lower-case `name`.
bool is_reserved_in_cuda(const std::string& name);

}  // namespace braze::codegen
