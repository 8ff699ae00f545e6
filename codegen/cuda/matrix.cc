#include "codegen/cuda/matrix.h"

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/substitute.h"
#include "ir/matrix.h"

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

// "k16.f32.bf16.bf16", with `layouts` after the depth.
std::string depth_and_types(ir::DType operands, const char* layouts = "") {
  std::string type(ir::name(operands));
  if (ir::is_float8(operands)) type.erase(0, 2);
  if (!ir::is_float(operands)) type = ptx_type(operands);
  return Substitute("k$0$1.$2.$3.$3", ir::kStepDepth * ir::per_half(operands), layouts,
                    ptx_type(ir::type_of_sums(operands)), type);
}

std::string multiply(ir::DType type, Expressions operands, CudaHelpers& helpers) {
  const ir::DType sums = ir::type_of_sums(type);
  const std::string function =
      helpers.define("void", "multiply_" + std::string(ir::name(type)),
                     Substitute(R"((
    unsigned a0, unsigned a1, unsigned a2, unsigned a3, unsigned b0, unsigned b1,
    $1& c0, $1& c1, $1& c2, $1& c3) {
  asm("mma.sync.aligned.m16n8$0.$2 "
      "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
      : "+$3"(c0), "+$3"(c1), "+$3"(c2), "+$3"(c3)
      : "r"(a0), "r"(a1), "r"(a2), "r"(a3), "r"(b0), "r"(b1));
})",
                                depth_and_types(type, ".row.col"), helpers.type(sums),
                                ptx_type(sums), ptx_constraint(sums)));
  return call(function, operands, sums).text;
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
  std::string flags = ir::is_float(form.operands) ? ", 1, 1" : "";  // the operands' signs
  if (ir::is_half(form.operands)) {
    if (has_tile) absl::StrAppend(&flags, ", ", form.a_is_transposed ? 1 : 0);
    absl::StrAppend(&flags, ", ", form.b_is_transposed ? 1 : 0);
  }
  const std::string ptx = Substitute(
      "{ .reg .pred adds; setp.ne.b32 adds, $0, 0; \"\n    "
      "\"wgmma.mma_async.sync.aligned.m64n$1$2 \"\n    \"$3, $4, %$5, adds$6; }",
      form.overwrites ? 0 : 1, form.columns, depth_and_types(form.operands), register_list(0, sums),
      has_tile ? StrCat("%", sums) : register_list(sums, a.size()), sums + a.size(), flags);
  return Substitute("asm volatile(\"$0\"\n  : $1\n  : $2, $3 : \"memory\")", ptx,
                    constraints(operands.last(sums), "+"),
                    has_tile ? tile(a[0], 1) : constraints(a, ""),
                    tile(operands[0], form.b_panel_chunks));
}

std::string use_barrier(const ir::Instruction& instruction, Expressions operands,
                        CudaHelpers& helpers) {
  const auto helper = [&](const char* name, const char* number, const char* ptx) {
    return helpers.define("void", name,
                          Substitute(R"((unsigned chunk, int $0) {
  asm volatile("$1"
               :: "r"(chunk * 16), "r"($0) : "memory");
})",
                                     number, ptx));
  };
  const auto with = [&](const std::string& function, const std::string& number) {
    return StrCat(function, "(", shared_chunk(operands[0]), ", ", number, ")");
  };
  if (instruction.code == Code::kInitBarrier) {
    return with(helper("init_barrier", "arrivals", "mbarrier.init.shared::cta.b64 [%0], %1;"),
                StrCat(instruction.immediate));
  }
  const std::string& number = operands[1].text;
  if (instruction.code == Code::kAwaitBarrier) {
    return with(
        helper("await_barrier", "parity",
               "{ .reg .pred ended; again: "
               "mbarrier.try_wait.parity.shared::cta.b64 ended, [%0], %1; @!ended bra again; }"),
        number);
  }
  if (number == "0")
    return with(helper("arrive", "times", "mbarrier.arrive.shared::cta.b64 _, [%0], %1;"), "1");
  return with(helper("arrive_and_expect", "bytes",
                     "mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;"),
              number);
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
  return use_barrier(instruction, operands, helpers);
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

std::string print_tile_copy(const ir::Instruction& copy, const std::string& map,
                            Expressions operands, CudaHelpers& helpers) {
  using ir::TileCopy;
  const bool is_streamed = copy.space == ir::Space::kStreamed;
  const std::string function = helpers.define(
      "void", is_streamed ? "copy_tile_once" : "copy_tile",
      Substitute(R"((
    unsigned chunk, unsigned barrier, const void* map, int start, int row, int column) {
  asm volatile("{ $0"
               "cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes$1 "
               "[%0], [%2, {%5, %4, %3}], [%1]$2; }"
               :: "r"(chunk * 16), "r"(barrier * 16), "l"(map), "r"(start), "r"(row), "r"(column)
               : "memory");
})",
                 is_streamed
                     ? ".reg .b64 policy; createpolicy.fractional.L2::evict_first.b64 policy; "
                     : "",
                 is_streamed ? ".L2::cache_hint" : "", is_streamed ? ", policy" : ""));
  return Substitute(
      "$0($1, $2, $3, $4, $5, $6)", function, shared_chunk(operands[TileCopy::kChunk]),
      shared_chunk(operands[TileCopy::kBarrier]), map, operands[TileCopy::kStart].text,
      operands[TileCopy::kRow].text, operands[TileCopy::kColumn].text);
}

std::string print_register_change(int64_t immediate) {
  return Substitute(R"ptx(asm volatile("setmaxnreg.$0.sync.aligned.u32 $1;"))ptx",
                    immediate > 0 ? "inc" : "dec", std::abs(immediate));
}

}  // namespace braze::codegen
