// The factorisations are left-looking: each element is written once, after one dot product.
#include "codegen/kernels/shared_matrix.h"

#include <limits>

namespace braze::codegen {
namespace {

constexpr int64_t kTermsAtOnce = 4;
// Jacobi's method converges quadratically, and takes about a third of these.
constexpr int64_t kMostSweeps = 30;

using Factor = absl::FunctionRef<Expr(Expr position, Expr mask)>;

// `first`, less the products of the factors at the positions from `begin` up to `end`.
Expr less_products(const SharedMatrix& a, Expr first, Expr begin, Expr end, Factor left,
                   Factor right) {
  const Variable rest = a.w.variable(first);
  a.w.for_range(begin, end, kTermsAtOnce, [&](Expr start) {
    Expr value = rest.get();
    for (int64_t i = 0; i < kTermsAtOnce; ++i) {
      const Expr exists = i == 0 ? Expr() : start + i < end;
      value = value - left(start + i, exists) * right(start + i, exists);
    }
    rest.set(value);
  });
  return rest.get();
}

// The element, less the product of that range of its row and its column.
Expr reduced(const SharedMatrix& a, Expr row, Expr column, Expr begin, Expr end) {
  return less_products(
      a, a.at(row, column), begin, end, [&](Expr j, Expr mask) { return a.at(row, j, mask); },
      [&](Expr j, Expr mask) { return a.at(j, column, mask); });
}

// The first of the largest elements from the diagonal down, and its row.
std::pair<Expr, Expr> find_pivot(const SharedMatrix& a, Expr k) {
  const Variable pivot = a.w.variable(a.at(k, k));
  const Variable row = a.w.variable(k);
  a.w.for_range(k + 1, a.order, kTermsAtOnce, [&](Expr start) {
    Expr best = pivot.get();
    Expr place = row.get();
    for (int64_t i = 0; i < kTermsAtOnce; ++i) {
      const Expr other = a.at(start + i, k, start + i < a.order);
      const Expr is_larger = best.apply(Op::kAbs) < other.apply(Op::kAbs);
      best = is_larger.select(other, best);
      place = is_larger.select(start + i, place);
    }
    pivot.set(best);
    row.set(place);
  });
  return {pivot.get().named("pivot"), row.get().named("pivot_row")};
}

// Makes the element (p, q) zero, unless it is negligible. Says whether it was not.
Expr rotate(const SharedMatrix& a, Expr p, Expr q) {
  const auto size = [](Expr x) { return x.apply(Op::kAbs); };
  const Expr app = a.at(p, p);
  const Expr aqq = a.at(q, q);
  const Expr apq = a.at(p, q);
  const Expr one = a.number(1);
  const Expr half = a.number(0.5);
  const Expr small = a.number((one.dtype() == DType::kF64 ? std::numeric_limits<double>::epsilon()
                                                          : std::numeric_limits<float>::epsilon()) /
                              8);
  const Expr turns = small * size(app) + small * size(aqq) < size(apq);
  const Expr cotangent = (aqq * half - app * half) / turns.select(apq, one);
  const Expr root = size(cotangent) + (cotangent * cotangent + one).apply(Op::kSqrt);
  const Expr tangent =
      turns.select((cotangent < a.number(0)).select(a.number(-1), one) / root, a.number(0));
  const Expr cosine = (one / (tangent * tangent + one).apply(Op::kSqrt)).named("cosine");
  const Expr sine = (tangent * cosine).named("sine");
  a.meet();
  a.share(p.like(0), a.width, [&](Expr column) {
    const Expr x = a.at(p, column);
    const Expr y = a.at(q, column);
    const Expr is_p = column == p;
    const Expr is_q = column == q;
    const Expr new_x =
        is_p.select(app - tangent * apq, is_q.select(a.number(0), cosine * x - sine * y));
    const Expr new_y =
        is_q.select(aqq + tangent * apq, is_p.select(a.number(0), sine * x + cosine * y));
    a.set(p, column, new_x);
    a.set(q, column, new_y);
    const Expr has_mirror = (column < a.order) & (is_p | is_q).apply(Op::kNot);
    a.set(column, p, new_x, has_mirror);
    a.set(column, q, new_y, has_mirror);
  });
  a.meet();
  return turns;
}

}  // namespace

Expr factor_lu(const SharedMatrix& a, absl::FunctionRef<void(Expr, Expr)> exchange) {
  const Expr zero = a.order.like(0);
  const Variable is_singular = a.w.variable(a.w.integer(DType::kBool, 0));
  a.for_each(zero, a.order, [&](Expr k) {
    a.share(k, a.order, [&](Expr i) { a.set(i, k, reduced(a, i, k, zero, k)); });
    a.meet();
    const std::pair<Expr, Expr> found = find_pivot(a, k);
    const Expr pivot = found.first;
    const Expr row = found.second;
    a.meet();
    a.share(zero, a.width, [&](Expr column) {
      const Expr upper = a.at(k, column);
      a.set(k, column, a.at(row, column));
      a.set(row, column, upper);
    });
    exchange(k, row);
    a.meet();
    const Expr is_zero = pivot == a.number(0);
    is_singular.set(is_singular.get() | is_zero);
    a.share(k + 1, a.order,
            [&](Expr i) { a.set(i, k, a.at(i, k) / is_zero.select(a.number(1), pivot)); });
    a.share(k + 1, a.width, [&](Expr column) { a.set(k, column, reduced(a, k, column, zero, k)); });
    a.meet();
  });
  return is_singular.get();
}

Expr factor_cholesky(const SharedMatrix& a) {
  const Expr zero = a.order.like(0);
  const Variable is_definite = a.w.variable(a.w.integer(DType::kBool, 1));
  a.for_each(zero, a.order, [&](Expr k) {
    a.share(k, a.order, [&](Expr i) {
      a.set(i, k,
            less_products(
                a, a.at(i, k), zero, k, [&](Expr j, Expr mask) { return a.at(i, j, mask); },
                [&](Expr j, Expr mask) { return a.at(k, j, mask); }));
    });
    a.meet();
    const Expr square = a.at(k, k);
    const Expr root = square.apply(Op::kSqrt);
    is_definite.set(is_definite.get() & (a.number(0) < square));
    a.meet();
    a.share(k, a.order, [&](Expr i) { a.set(i, k, (i == k).select(root, a.at(i, k) / root)); });
    a.meet();
  });
  return is_definite.get().apply(Op::kNot);
}

Expr substitute(const SharedMatrix& a, int64_t sides, bool is_upper) {
  const Expr zero = a.order.like(0);
  const Variable is_singular = a.w.variable(a.w.integer(DType::kBool, 0));
  a.for_each(zero, a.order, [&](Expr step) {
    const Expr k = is_upper ? a.order - 1 - step : step;
    const Expr diagonal = a.at(k, k);
    is_singular.set(is_singular.get() | (diagonal == a.number(0)));
    if (kTermsAtOnce * sides >= a.lanes) {
      return a.share(a.order, a.width, [&](Expr side) {
        a.set(k, side,
              reduced(a, k, side, is_upper ? k + 1 : zero, is_upper ? a.order : k) / diagonal);
      });
    }
    // With few sides, the lanes take an unknown out of the remaining rows together.
    a.for_each(a.order, a.width, [&](Expr side) {
      const Expr unknown = a.at(k, side) / diagonal;
      a.meet();
      a.share(is_upper ? zero : k, is_upper ? k + 1 : a.order, [&](Expr i) {
        a.set(i, side, (i == k).select(unknown, a.at(i, side) - a.at(i, k) * unknown));
      });
    });
    a.meet();
  });
  a.meet();
  return is_singular.get();
}

Expr diagonalise(const SharedMatrix& a, int lockstep_threads) {
  const Expr zero = a.order.like(0);
  const Variable has_turned = a.w.variable(a.w.integer(DType::kBool, 1));
  a.for_each(zero, zero.like(kMostSweeps), [&](Expr /*sweep*/) {
    const auto sweep = [&] {
      has_turned.set(a.w.integer(DType::kBool, 0));
      a.for_each(zero, a.order, [&](Expr p) {
        a.for_each(p + 1, a.order,
                   [&](Expr q) { has_turned.set(rotate(a, p, q) | has_turned.get()); });
      });
    };
    Expr any = has_turned.get().as(DType::kI32);
    for (int lane = 1; lane < lockstep_threads; lane *= 2)
      any = any | any.exchange(Code::kShuffleXor, lane);
    a.w.if_then((lockstep_threads > 1 ? any.exchange(Code::kShuffleFrom, 0) : any) != 0, sweep);
  });
  return has_turned.get();
}

}  // namespace braze::codegen
