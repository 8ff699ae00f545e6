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

std::string address(Words words, char sigil) {
  return absl::StrFormat("[%c%d]", sigil, words.count);
}

std::string masked(const char* access, Words words, ir::Space space, char sigil,
                   const std::string& operands) {
  return absl::StrFormat("{ .reg .pred p; setp.ne.b32 p, %c%d, 0; @p %s.%sglobal.%s%s %s; }", sigil,
                         words.count + 1, access,
                         space == ir::Space::kCoherent ? "relaxed.gpu." : "",
                         space == ir::Space::kStreamed ? "cs." : "", suffix(words), operands);
}

}  // namespace

std::string ptx_type(DType dtype) {
  const char* sort = ir::is_signed_integer(dtype) ? "s" : "u";
  return absl::StrCat(ir::is_float(dtype) ? "f" : sort, 8 * ir::byte_size(dtype));
}

std::string ptx_constraint(DType dtype) {
  if (ir::byte_size(dtype) == 8) return dtype == DType::kF64 ? "d" : "l";
  return dtype == DType::kF32 ? "f" : "r";
}

bool is_plain_access(const ir::Instruction& access) {
  return access.space == ir::Space::kShared ||
         (access.space == ir::Space::kGlobal && access.operands[1] == ir::kNoValue);
}

std::string ptx_masked_load(Words words, ir::Space space, char sigil) {
  return masked("ld", words, space, sigil,
                absl::StrCat(registers(words, sigil), ", ", address(words, sigil)));
}

std::string ptx_masked_store(Words words, ir::Space space, char sigil) {
  return masked("st", words, space, sigil,
                absl::StrCat(address(words, sigil), ", ", registers(words, sigil)));
}

// Written with a vote and a select, it takes twice the instructions. Eight of these take less time
// than match.any does.
std::string ptx_match_bit(int bit, char sigil) {
  return absl::StrFormat(
      "{ .reg .pred is_set; and.b32 %1$c0, %1$c1, %2$d; setp.ne.u32 is_set, %1$c0, 0; "
      "vote.sync.ballot.b32 %1$c0, is_set, 0xffffffff; @!is_set not.b32 %1$c0, %1$c0; }",
      sigil, uint32_t{1} << bit);
}

std::string ptx_binary(const ir::Instruction& instruction, char sigil) {
  const std::string opcode =
      instruction.code == ir::Code::kPackHalves
          ? absl::StrFormat("cvt.rn.%sx2.f32", ir::name(DType(instruction.immediate)))
          : absl::StrCat(instruction.op == ir::Op::kMaximum ? "max." : "min.",
                         instruction.code == ir::Code::kCompute ? "NaN." : "",
                         ptx_type(instruction.dtype));
  return absl::StrFormat("%2$s %1$c0, %1$c1, %1$c2;", sigil, opcode);
}

bool stays_out_of_line(ir::Op op) {
  using enum ir::Op;
  return op == kPow || op == kAtan2 || op == kAsinh || op == kAcosh;
}

}  // namespace braze::codegen
