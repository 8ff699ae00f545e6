#include "frontend/custom/custom.h"

#include <array>

#include "absl/strings/escaping.h"
#include "absl/strings/substitute.h"
#include "ir/custom.h"
#include "runtime/compile/compiler.h"

namespace braze::frontend {
namespace {

constexpr size_t kMaxSourceBytes = size_t{4} << 20;

}  // namespace

void check_custom_count(const char* what, int64_t count, int least) {
  if (count >= least && count <= kMaxCustomArguments) return;
  fail("there can be ", least, " to ", kMaxCustomArguments, " ", what, ", not ", count);
}

void check_custom_source(std::string_view source) {
  if (source.size() > kMaxSourceBytes) fail("the source is longer than the limit of 4 MiB");
  if (source.find('\0') != std::string_view::npos) fail("the source holds a zero byte");
}

ir::Target gpu_target_named(std::string_view name) {
  const std::optional<ir::Target> target = ir::parse_target(name);
  if (!target || !target->runs_cuda_source) {
    fail("there is no GPU target \"", std::string(name), R"("; try one like "sm_90")");
  }
  return *target;
}

void check_compiles(ir::Op op, const ir::SourceHandle& source, const ir::Target& target) {
  check(runtime::check_compiles(op, source, target));
}

void fail_without_equivalent() {
  fail(
      "CUDA source cannot run on the CPU; give it an equivalent in tensor operations, or move "
      "the arguments to a GPU");
}

void check_equivalent_result(const Tensor& result, DType dtype, const Shape& shape, Device device) {
  if (result.dtype() == dtype && result.shape() == shape && result.device() == device) return;
  fail("the equivalent gives ", describe(result), " on ", describe(result.device()), ", not ",
       describe(dtype), describe(shape), " on ", describe(device));
}

void check_identifier(std::string_view name) {
  if (!ir::is_identifier(name)) {
    fail("the name \"", absl::CHexEscape(std::string(name)), "\" is not a C++ identifier");
  }
}

const char* cuda_type(DType dtype) {
  constexpr std::array<const char*, ir::kDTypeCount> kTypes = {
      "bool",       "int8_t",   "int16_t",  "int32_t",       "int64_t",
      "uint8_t",    "uint16_t", "uint32_t", "uint64_t",      "float16_t",
      "bfloat16_t", "float",    "double",   "float8_e4m3_t", "float8_e5m2_t"};
  check_dtype(dtype);
  if (is_complex(dtype))
    fail("CUDA code takes no ", describe(dtype), "; pass its real and imaginary parts");
  return kTypes[static_cast<size_t>(dtype)];
}

std::string with_prelude(const std::string& name, std::string_view source, DType dtype) {
  if (source.starts_with("\xEF\xBB\xBF")) source.remove_prefix(3);  // the mark that editors save
  return absl::Substitute(
      "using int8_t = signed char; using uint8_t = unsigned char;\n"
      "using int16_t = short; using uint16_t = unsigned short;\n"
      "using int32_t = int; using uint32_t = unsigned;\n"
      "using int64_t = long long; using uint64_t = unsigned long long;\n"
      "using T = $0;\n"
      "#line 1 \"$1\"\n$2\n\n#line 1 \"the call of $1\"\n",
      cuda_type(dtype), name, std::string(source));
}

}  // namespace braze::frontend
