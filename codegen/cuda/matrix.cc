#include "codegen/cuda/matrix.h"

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/substitute.h"
#include "ir/matrix.h"
#include "support/unreachable.h"

namespace braze::codegen {
namespace {

using absl::StrCat;
using absl::Substitute;
using ir::Code;
using Expressions = absl::Span<const Expression>;

constexpr size_t kOperandsInLine = 8;

std::string shared_chunk(const Expression& chunk) {
  return StrCat("first_chunk + ", chunk.within(Precedence::kSum));
}

std::string constraints(Expressions values, const char* prefix) {
  std::string text;
  for (size_t i = 0; i < values.size(); ++i) {
    if (i > 0) text += i % kOperandsInLine == 0 ? ",\n    " : ", ";
    absl::StrAppend(&text, "\"", prefix, ptx_constraint(values[i].dtype), "\"(", values[i].text,
                    ")");
  }
  return text;
}

std::string register_list(size_t first, size_t count) {
  std::string text;
  for (size_t i = 0; i < count; ++i) absl::StrAppend(&text, i > 0 ? ", %" : "{%", first + i);
  return text + "}";
}

// The compiler keeps the uses of `variables` on their side of it.
std::string ordered(const std::string& ptx, Expressions variables = {}) {
  return Substitute(R"ptx(asm volatile("$0;" :$1$2 :: "memory"))ptx", ptx,
                    variables.empty() ? "" : " ", constraints(variables, "+"));
}

std::string load_matrices(bool is_transposed, const Expression& chunk, CudaHelpers& helpers) {
  const std::string function =
      helpers.define("uint4", is_transposed ? "load_transposed" : "load_matrices",
                     Substitute(R"((unsigned chunk) {
  uint4 pairs;
  asm volatile("ldmatrix.sync.aligned.m8n8.x4$0.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(pairs.x), "=r"(pairs.y), "=r"(pairs.z), "=r"(pairs.w)
               : "r"(chunk * 16) : "memory");
  return pairs;
})",
                                is_transposed ? ".trans" : ""));
  return StrCat(function, "(", shared_chunk(chunk), ")");
}

std::string multiply(ir::DType half, Expressions operands, CudaHelpers& helpers) {
  const std::string type(ir::name(half));
  const std::string function = helpers.define("void", "multiply_" + type,
                                              Substitute(R"((
    unsigned a0, unsigned a1, unsigned a2, unsigned a3, unsigned b0, unsigned b1,
    float& c0, float& c1, float& c2, float& c3) {
  asm("mma.sync.aligned.m16n8k16.row.col.f32.$0.$0.f32 "
      "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
      : "+f"(c0), "+f"(c1), "+f"(c2), "+f"(c3)
      : "r"(a0), "r"(a1), "r"(a2), "r"(a3), "r"(b0), "r"(b1));
})",
                                                         type));
  return call(function, operands, ir::DType::kF32).text;
}

std::string multiply_async(const ir::AsyncProduct& form, Expressions operands,
                           CudaHelpers& helpers) {
  // The upper word says that rows of 128 bytes are swizzled, and that eight take 64 chunks.
  const std::string describe =
      helpers.define("unsigned long long", "describe_tile", R"((unsigned chunk, unsigned panel) {
  return 0x4000004000000000ull | (chunk + (panel << 16));
})");
  const auto tile = [&](const Expression& chunk, int panel_chunks) {
    return Substitute(R"ptx("l"($0($1, $2)))ptx", describe, shared_chunk(chunk), panel_chunks);
  };
  const size_t sums = form.sums();
  const Expressions a = operands.subspan(1, operands.size() - 1 - sums);
  const bool has_tile = a.size() == 1;
  const std::string ptx = Substitute(
      "{ .reg .pred adds; setp.ne.b32 adds, $0, 0; \"\n    "
      "\"wgmma.mma_async.sync.aligned.m64n$1k16.f32.$2.$2 \"\n    \"$3, $4, %$5, adds, 1, 1, $6$7; "
      "}",
      form.overwrites ? 0 : 1, form.columns, std::string(ir::name(form.half)),
      register_list(0, sums), has_tile ? StrCat("%", sums) : register_list(sums, a.size()),
      sums + a.size(), has_tile ? StrCat(form.a_is_transposed ? 1 : 0, ", ") : "",
      form.b_is_transposed ? 1 : 0);
  return Substitute("asm volatile(\"$0\"\n  : $1\n  : $2, $3 : \"memory\")", ptx,
                    constraints(operands.last(sums), "+"),
                    has_tile ? tile(a[0], 1) : constraints(a, ""),
                    tile(operands[0], form.b_panel_chunks));
}

}  // namespace

std::string print_matrix(const ir::Instruction& instruction, Expressions operands,
                         CudaHelpers& helpers) {
  const int64_t immediate = instruction.immediate;
  const Code code = instruction.code;
  if (code == Code::kLoadMatrices) return load_matrices(immediate != 0, operands[0], helpers);
  if (code == Code::kMultiply) return multiply(ir::DType(immediate), operands, helpers);
  if (code == Code::kMultiplyAsync)
    return multiply_async(ir::AsyncProduct::of(immediate), operands, helpers);
  if (code == Code::kCommitCopies) return ordered("cp.async.commit_group");
  if (code == Code::kAwaitCopies) return ordered(StrCat("cp.async.wait_group ", immediate));
  if (code == Code::kFenceShared) return ordered("fence.proxy.async.shared::cta");
  if (code == Code::kFenceProducts) return ordered("wgmma.fence.sync.aligned", operands);
  if (code == Code::kCommitProducts) return ordered("wgmma.commit_group.sync.aligned");
  if (code == Code::kAwaitProducts)
    return ordered(StrCat("wgmma.wait_group.sync.aligned ", immediate), operands);
  support::unreachable();
}

std::string print_copy(const std::string& address, const Expression& mask, const Expression& chunk,
                       CudaHelpers& helpers) {
  const std::string function =
      helpers.define("void", "copy_async", R"((unsigned chunk, const void* from, bool mask) {
  asm volatile("{ .reg .pred skips; setp.eq.b32 skips, %2, 0; "
               "cp.async.cg.shared.global [%0], [%1], 16, skips; }"
               :: "r"(chunk * 16), "l"(from), "r"((int)mask) : "memory");
})");
  return Substitute("$0($1, $2, $3)", function, shared_chunk(chunk), address, mask.text);
}

}  // namespace braze::codegen
