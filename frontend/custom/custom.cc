#include "frontend/custom/custom.h"

#include <array>

#include "absl/strings/escaping.h"
#include "absl/strings/substitute.h"
#include "frontend/device/devices.h"
#include "ir/custom.h"
#include "ir/opencl_source.h"
#include "runtime/compile/compiler.h"
#include "runtime/device/registry.h"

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

ir::SourceLanguage to_ir(Language language) {
  if (language != Language::cuda && language != Language::opencl)
    fail("there is no language numbered ", static_cast<int>(language));
  return language == Language::cuda ? ir::SourceLanguage::kCuda : ir::SourceLanguage::kOpenCl;
}

ir::Target gpu_target_named(std::string_view name, Language language) {
  if (language == Language::opencl) {
    const std::optional<runtime::DeviceId> id =
        runtime::parse_device(name.empty() ? "opencl" : name);
    if (!id || id->kind != ir::BackendKind::kOpenCl)
      fail("there is no OpenCL device \"", std::string(name), R"("; try one like "opencl:0")");
    return open(device_named(*id)).target();
  }
  const std::optional<ir::Target> target = ir::parse_target(name.empty() ? "sm_90" : name);
  if (!target || target->source_language != ir::SourceLanguage::kCuda) {
    fail("there is no GPU target \"", std::string(name), R"("; try one like "sm_90")");
  }
  return *target;
}

void check_compiles(ir::Op op, const ir::SourceHandle& source, const ir::Target& target) {
  check(runtime::check_compiles(op, source, target));
}

void fail_without_equivalent(Language language, Device device) {
  fail(ir::name(to_ir(language)), " source cannot run on ",
       device == Device::cpu() ? "the CPU" : describe(device),
       "; give it an equivalent in tensor operations, or move the arguments to ",
       language == Language::cuda ? "a GPU with CUDA" : "an OpenCL device");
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

const char* source_type(DType dtype, Language language) {
  constexpr std::array<const char*, ir::kDTypeCount> kTypes = {
      "bool",       "int8_t",   "int16_t",  "int32_t",       "int64_t",
      "uint8_t",    "uint16_t", "uint32_t", "uint64_t",      "float16_t",
      "bfloat16_t", "float",    "double",   "float8_e4m3_t", "float8_e5m2_t"};
  check_dtype(dtype);
  if (is_complex(dtype))
    fail(ir::name(to_ir(language)), " code takes no ", describe(dtype),
         "; pass its real and imaginary parts");
  const bool is_structure = ir::is_narrow_float(to_ir(dtype)) && dtype != DType::f16;
  return language == Language::opencl && !is_structure ? ir::opencl_type(to_ir(dtype))
                                                       : kTypes[static_cast<size_t>(dtype)];
}

std::string with_prelude(const std::string& name, std::string_view source, DType dtype,
                         Language language) {
  if (source.starts_with("\xEF\xBB\xBF")) source.remove_prefix(3);  // the mark that editors save
  if (language == Language::opencl) {
    return absl::Substitute(
        "$0#pragma OPENCL FP_CONTRACT OFF\n"
        "#ifdef cl_khr_fp64\n#pragma OPENCL EXTENSION cl_khr_fp64 : enable\n#endif\n"
        "#pragma clang diagnostic error \"-Wincompatible-pointer-types\"\n"
        "#pragma clang diagnostic error \"-Wint-conversion\"\n"
        "#define T $1\n#line 1 \"$2\"\n$3\n\n#line 1 \"the call of $2\"\n",
        std::string(ir::kOpenClMark), source_type(dtype, language), name, std::string(source));
  }
  return absl::Substitute(
      "using int8_t = signed char; using uint8_t = unsigned char;\n"
      "using int16_t = short; using uint16_t = unsigned short;\n"
      "using int32_t = int; using uint32_t = unsigned;\n"
      "using int64_t = long long; using uint64_t = unsigned long long;\n"
      "using T = $0;\n"
      "#line 1 \"$1\"\n$2\n\n#line 1 \"the call of $1\"\n",
      source_type(dtype, language), name, std::string(source));
}

}  // namespace braze::frontend
