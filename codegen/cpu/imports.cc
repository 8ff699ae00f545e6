#include "codegen/cpu/imports.h"

#include <immintrin.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstring>
#include <thread>
#include <vector>

// Operation, function and accuracy in tenths of an ulp.
#define BRAZE_SLEEF_FUNCTIONS(X) \
  X(kExp, exp, u10)              \
  X(kExpm1, expm1, u10)          \
  X(kLog, log, u10)              \
  X(kLog1p, log1p, u10)          \
  X(kLog2, log2, u10)            \
  X(kLog10, log10, u10)          \
  X(kSin, sin, u35)              \
  X(kCos, cos, u35)              \
  X(kTan, tan, u35)              \
  X(kAsin, asin, u10)            \
  X(kAcos, acos, u10)            \
  X(kAtan, atan, u10)            \
  X(kSinh, sinh, u10)            \
  X(kCosh, cosh, u10)            \
  X(kTanh, tanh, u10)            \
  X(kAsinh, asinh, u10)          \
  X(kAcosh, acosh, u10)          \
  X(kAtanh, atanh, u10)          \
  X(kExp2, exp2, u10)            \
  X(kCbrt, cbrt, u10)            \
  X(kErfc, erfc, u15)            \
  X(kErf, erf, u10)              \
  X(kPow, pow, u10)              \
  X(kAtan2, atan2, u10)          \
  X(kHypot, hypot, u05)

// These are SLEEF's deterministic variants: in the others a lane's result depends on its
// neighbours. The order is f32 then f64, each by CpuLevel.
#define BRAZE_SLEEF_VARIANTS(X, function, accuracy) \
  X(Sleef_cinz_##function##f4_##accuracy##sse2)     \
  X(Sleef_finz_##function##f8_##accuracy##avx2)     \
  X(Sleef_finz_##function##f16_##accuracy##avx512f) \
  X(Sleef_cinz_##function##d2_##accuracy##sse2)     \
  X(Sleef_finz_##function##d4_##accuracy##avx2)     \
  X(Sleef_finz_##function##d8_##accuracy##avx512f)

// sleef.h declares only what the including file's own instruction set can call.
#define BRAZE_DECLARE(symbol) extern "C" void symbol();
#define BRAZE_DECLARE_ALL(op, function, accuracy) \
  BRAZE_SLEEF_VARIANTS(BRAZE_DECLARE, function, accuracy)
BRAZE_SLEEF_FUNCTIONS(BRAZE_DECLARE_ALL)

namespace braze::codegen {
namespace {

constexpr int kLevelCount = 3;

struct SleefFunction {
  ir::Op op;
  std::array<CpuImport, size_t{2} * kLevelCount> variants;
};

#define BRAZE_IMPORT(symbol) CpuImport{#symbol, symbol},
#define BRAZE_IMPORT_ALL(op, function, accuracy) \
  SleefFunction{ir::Op::op, {BRAZE_SLEEF_VARIANTS(BRAZE_IMPORT, function, accuracy)}},
constexpr std::array kSleefFunctions = {BRAZE_SLEEF_FUNCTIONS(BRAZE_IMPORT_ALL)};

void copy_lanes(char* to, const char* from, uint64_t lanes, uint64_t element_bytes) {
  for (; lanes != 0; lanes &= lanes - 1) {
    const uint64_t offset = std::countr_zero(lanes) * element_bytes;
    std::memcpy(to + offset, from + offset, element_bytes);
  }
}

// A thread that is running ends its block within some tens of microseconds. One that takes longer
// may need this core, but yielding sooner would give whole time slices to other programs.
int32_t wait_a_turn(int32_t turns) {
  constexpr int32_t kBusyTurns = 1 << 13;
  if (turns < kBusyTurns) {
    _mm_pause();
    return turns + 1;
  }
  std::this_thread::yield();
  return turns;
}

template <class Signature>
CpuImport import_of(std::string_view name, Signature* function) {
  return {name, reinterpret_cast<void (*)()>(function)};
}

std::vector<CpuImport> list_imports() {
  // LLVM calls the C library for exact operations that have no instruction.
  std::vector<CpuImport> imports = {
      import_of(kCopyLanes, copy_lanes), import_of(kWait, wait_a_turn),
      import_of("floorf", floorf),       import_of<double(double)>("floor", floor),
      import_of("ceilf", ceilf),         import_of<double(double)>("ceil", ceil),
      import_of("truncf", truncf),       import_of<double(double)>("trunc", trunc),
      import_of("rintf", rintf),         import_of<double(double)>("rint", rint),
      import_of("fmodf", fmodf),         import_of<double(double, double)>("fmod", fmod),
      import_of("fmaf", fmaf),           import_of<double(double, double, double)>("fma", fma),
  };
  for (const SleefFunction& function : kSleefFunctions) {
    imports.insert(imports.end(), function.variants.begin(), function.variants.end());
  }
  return imports;
}

}  // namespace

std::string_view sleef_function(ir::Op op, ir::DType dtype, CpuLevel level) {
  const int variant = (dtype == ir::DType::kF64 ? kLevelCount : 0) + static_cast<int>(level);
  return std::ranges::find(kSleefFunctions, op, &SleefFunction::op)->variants[variant].name;
}

absl::Span<const CpuImport> cpu_imports() {
  static const auto* const kImports = new std::vector(list_imports());
  return *kImports;
}

}  // namespace braze::codegen
