// What CustomFunction and CustomKernel share.
#pragma once

#include <string>
#include <string_view>

#include "braze/custom.h"
#include "frontend/trace/trace.h"
#include "ir/target.h"

namespace braze::frontend {

// Of each kind, so that together they fit the 4 KiB of a kernel's parameters.
inline constexpr int kMaxCustomArguments = 128;

// Each throws at the current call.
void check_custom_count(const char* what, int64_t count, int least);
void check_custom_source(std::string_view source);
ir::SourceLanguage to_ir(Language language);
ir::Target gpu_target_named(std::string_view name, Language language);
void check_compiles(ir::Op op, const ir::SourceHandle& source, const ir::Target& target);
[[noreturn]] void fail_without_equivalent(Language language, Device device);
void check_equivalent_result(const Tensor& result, DType dtype, const Shape& shape, Device device);

void check_identifier(std::string_view name);

// In CUDA, that of a narrow float needs narrow_floats.h.
const char* source_type(DType dtype, Language language);
// The definitions of T and of the <cstdint> names, then the user's text, which the compiler's log
// calls `name`.
std::string with_prelude(const std::string& name, std::string_view source, DType dtype,
                         Language language);

// For tests. What a GPU would trace, but on the arguments' own device and without compiling, so
// that it can be planned for a GPU that is only described.
Tensor trace_as_cuda(const CustomFunction& function, std::vector<Operand> arguments);
Tensors trace_as_cuda(const CustomKernel& kernel, const Tensors& inputs, const Scalars& scalars);

}  // namespace braze::frontend
