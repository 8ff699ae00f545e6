#include "codegen/cuda/ptx.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"

namespace braze::codegen {
namespace {

using ir::DType;

std::string suffix(Words words) {
  return absl::StrCat(words.count > 1 ? absl::StrCat("v", words.count, ".") : "",
                      ptx_type(words.dtype));
}

std::string registers(Words words, char sigil) {
  std::string list;
  for (int i = 0; i < words.count; ++i) {
    absl::StrAppendFormat(&list, "%s%c%d", i > 0 ? ", " : "", sigil, i);
  }
  return words.count > 1 ? absl::StrCat("{", list, "}") : list;
}

}  // namespace

Words Words::of(const ir::Instruction& access) {
  const int size = ir::byte_size(access.dtype);
  const int bytes = size * access.width;
  if (size >= 4 || (access.width == 1 && !ir::is_half(access.dtype))) {
    return {.dtype = access.dtype, .count = access.width};
  }
  return {.dtype = bytes == 2 ? DType::kU16 : DType::kU32, .count = std::max(bytes / 4, 1)};
}

std::string ptx_type(DType dtype) {
  const char* sort = ir::is_signed_integer(dtype) ? "s" : "u";
  return absl::StrCat(ir::is_float(dtype) ? "f" : sort, 8 * ir::byte_size(dtype));
}

std::string ptx_constraint(DType dtype) {
  if (ir::byte_size(dtype) == 8) return dtype == DType::kF64 ? "d" : "l";
  return dtype == DType::kF32 ? "f" : "r";
}

std::string ptx_masked_load(Words words, ir::Space space, char sigil) {
  return absl::StrFormat("{ .reg .pred p; setp.ne.b32 p, %c%d, 0; @p ld.%sglobal.%s %s, [%c%d]; }",
                         sigil, words.count + 1,
                         space == ir::Space::kCoherent ? "relaxed.gpu." : "", suffix(words),
                         registers(words, sigil), sigil, words.count);
}

std::string ptx_coherent_store(Words words, char sigil) {
  return absl::StrFormat("st.relaxed.gpu.global.%s [%c%d], %s;", suffix(words), sigil, words.count,
                         registers(words, sigil));
}

}  // namespace braze::codegen
