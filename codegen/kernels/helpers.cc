#include "codegen/kernels/helpers.h"

#include "codegen/kernels/writer.h"

namespace braze::codegen {
namespace {

using enum DType;

// `body` declares the other arguments.
ir::Kernel for_each_index(const char* name, absl::FunctionRef<void(KernelWriter&, Expr)> body) {
  KernelWriter w;
  const Expr count = w.scalar("count", kI64);
  const Expr index = (w.block().as(kI64) * kHelperThreads + w.thread().as(kI64)).named("index");
  w.if_then(index < count, [&] { body(w, index); });
  return std::move(w).finish(name, kHelperThreads);
}

constexpr int64_t kFractionBits = 52;
constexpr int64_t kExponentMask = 0x7ff;
constexpr int64_t kExponentBias = 1023;

// C's frexp, of an f64.
std::pair<Expr, Expr> split_exponent(KernelWriter& w, Expr x) {
  constexpr int64_t kLift = 64;
  const Expr is_subnormal = x.apply(Op::kAbs) < w.number(kF64, 0x1p-1022);
  const Expr bits = is_subnormal.select(x * w.number(kF64, 0x1p64), x).bits_as(kI64);
  const Expr field = (bits >> kFractionBits) & kExponentMask;
  const Expr is_ordinary = (field != 0) & (field != kExponentMask);
  const Expr fraction = (bits & ~(kExponentMask << kFractionBits)) | (kExponentBias - 1)
                                                                         << kFractionBits;
  const Expr exponent = field - (kExponentBias - 1) - is_subnormal.as(kI64) * kLift;
  return {is_ordinary.select(fraction.bits_as(kF64), x),
          is_ordinary.select(exponent, exponent.like(0))};
}

// C's ldexp, of such a fraction. Only the second multiplication can round.
Expr join_exponent(Expr fraction, Expr exponent) {
  constexpr int64_t kBeyondRange = 2000;
  exponent = exponent.apply(Op::kMaximum, exponent.like(-kBeyondRange))
                 .apply(Op::kMinimum, exponent.like(kBeyondRange));
  const auto power = [](Expr of) { return ((of + kExponentBias) << kFractionBits).bits_as(kF64); };
  const Expr half = exponent >> 1;
  return fraction * power(half) * power(exponent - half);
}

}  // namespace

ir::Kernel list_strided_kernel() {
  return for_each_index("list_strided", [](KernelWriter& w, Expr index) {
    const Expr first = w.scalar("first", kI64);
    const Expr stride = w.scalar("stride", kI64);
    w.output("table", kI64).store(index, first + index * stride);
  });
}

ir::Kernel raise_fault_kernel() {
  return for_each_index("raise_fault", [](KernelWriter& w, Expr index) {
    const Expr info = w.input("infos", kI32).load(index);
    w.output("fault", kI32, ir::Space::kCoherent).store(info.like(0), info.like(1), info != 0);
  });
}

ir::Kernel check_diagonals_kernel(DType dtype) {
  return for_each_index("check_diagonals", [dtype](KernelWriter& w, Expr index) {
    const Expr n = w.scalar("n", kI64);
    const Array matrices = w.input("matrices", part_type(dtype));
    const int parts = is_complex(dtype) ? 2 : 1;
    const auto is_zero = [&](int part) {
      return matrices.load((index * n + index % n) * parts + part) == w.number(part_type(dtype), 0);
    };
    w.output("fault", kI32, ir::Space::kCoherent)
        .store(w.integer(kI32, 0), w.integer(kI32, 1), is_zero(0) & is_zero(parts - 1));
  });
}

ir::Kernel determinants_kernel(DType real) {
  return for_each_index("determinants", [real](KernelWriter& w, Expr index) {
    const Expr n = w.scalar("n", kI64);
    const Array factors = w.input("factors", real);
    const Array pivots = w.input("pivots", kI32);
    const Array infos = w.input("infos", kI32);
    const Array results = w.output("results", real);
    // The exponent is kept apart, so that a partial product cannot overflow.
    const Variable fraction = w.variable(w.number(kF64, 1));
    const Variable exponent = w.variable(n.like(0));
    w.for_range(n.like(0), n, 1, [&](Expr i) {
      const Expr pivot = factors.load((index * n + i) * n + i).as(kF64);
      const Expr stays = pivots.load(index * n + i).as(kI64) == i + 1;
      const auto [product, shift] =
          split_exponent(w, fraction.get() * stays.select(pivot, pivot.apply(Op::kNegate)));
      fraction.set(product);
      exponent.set(exponent.get() + shift);
    });
    // After a zero pivot, the rest of the factors may be anything.
    const Expr is_singular = infos.load(index) != 0;
    results.store(index, is_singular.select(w.number(kF64, 0),
                                            join_exponent(fraction.get(), exponent.get())));
  });
}

// A thread reflects a column of the identity.
ir::Kernel form_q_kernel(DType real) {
  return for_each_index("form_q", [real](KernelWriter& w, Expr index) {
    const Expr m = w.scalar("m", kI64);
    const Expr n = w.scalar("n", kI64);
    const Expr k = w.scalar("k", kI64);
    const Array factors = w.input("factors", real);
    const Array taus = w.input("taus", real);
    const Array qs = w.output("qs", real);
    const Expr matrix = (index / k).named("matrix");
    const Expr column = (index % k).named("column");
    const Expr q = (index * m).named("q");
    w.for_range(m.like(0), m, 1, [&](Expr row) { qs.store(q + row, row == column); });
    w.for_range(m.like(0), column + 1, 1, [&](Expr done) {
      // The reflector is 1 at row i, and lies below the diagonal from there on.
      const Expr i = column - done;
      const Expr reflector = (matrix * n + i) * m;
      const Variable dot = w.variable(qs.load(q + i));
      w.for_range(i + 1, m, 1, [&](Expr row) {
        dot.set(dot.get() + factors.load(reflector + row) * qs.load(q + row));
      });
      const Expr step = dot.get() * taus.load(matrix * k + i);
      qs.store(q + i, qs.load(q + i) - step);
      w.for_range(i + 1, m, 1, [&](Expr row) {
        qs.store(q + row, qs.load(q + row) - step * factors.load(reflector + row));
      });
    });
  });
}

ir::Kernel pack_svd_kernel(DType real) {
  return for_each_index("pack_svd", [real](KernelWriter& w, Expr index) {
    const Expr m = w.scalar("m", kI64);
    const Expr n = w.scalar("n", kI64);
    const Array full_u = w.input("full_u", real);
    const Array v = w.input("v", real);
    const Array u = w.output("u", real);
    const Array vt = w.output("vt", real);
    const Expr matrix = (index / (m * n)).named("matrix");
    const Expr at = (index % (m * n)).named("at");
    u.store(index, full_u.load(matrix * m * m + at));
    const Expr is_in_v = at < n * n;
    vt.store(matrix * n * n + at, v.load(matrix * n * n + at % n * n + at / n, is_in_v), is_in_v);
  });
}

ir::Kernel copy_bytes_kernel() {
  return for_each_index("copy_bytes", [](KernelWriter& w, Expr index) {
    const Expr byte = w.input("from", kU8).load(index);
    const Array to = w.output("to", kU32, ir::Space::kCoherent);
    to.store(index, byte.as(kU32) | w.scalar("tag", kU32));
  });
}

ir::Kernel relay_faults_kernel() {
  constexpr int kFlagsInLaunch = 64;
  KernelWriter w;
  const Array flag = w.output("flag", kI32, ir::Space::kCoherent);
  const Array stand_ins = w.output("stand_ins", kI32, ir::Space::kCoherent);
  const Expr raised = stand_ins.load(w.part());
  w.if_then(raised != 0, [&] {
    flag.store(raised.like(0), raised);
    stand_ins.store(w.part(), raised.like(0));
  });
  ir::Kernel kernel = std::move(w).finish("relay_faults", 1);
  kernel.batch = kFlagsInLaunch;
  kernel.common_arguments = 1;
  return kernel;
}

ir::Kernel delay_kernel() {
  KernelWriter w;
  const Expr steps = w.scalar("steps", kI32);
  const Array unused = w.output("unused", kU32);
  const Expr never = w.scalar("never", kBool);
  // Each multiplication waits for the one before.
  const Variable state = w.variable(steps.as(kU32));
  w.for_range(steps.like(0), steps, 1, [&](Expr /*step*/) {
    Expr x = state.get();
    for (int i = 0; i < 4; ++i) x = x * x + 1;
    state.set(x);
  });
  unused.store(steps.like(0), state.get(), never);
  return std::move(w).finish("profiler_delay", 1);
}

}  // namespace braze::codegen
