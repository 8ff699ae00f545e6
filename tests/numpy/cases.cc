// Each function of the library, beside the NumPy expression that it must agree with. compare.py
// runs this as `numpy_cases INPUTS RESULTS`, with floats, signed and unsigned integers and bools.
#include <braze/braze.h>
#include <braze/control.h>
#include <braze/sparse.h>

#include <iostream>
#include <sstream>

#include "tests/numpy/edge_cases.h"

namespace {

using namespace braze;
using namespace dtypes;

// a, b and c are [5,7]; m is [4,4] and v is [7]. `rows` and `columns` are [5,7] indices into a.
struct Inputs {
  Tensor a, b, c, m, v, rows, columns, mask;
};

class Cases : Inputs {
 public:
  explicit Cases(Inputs inputs) : Inputs(std::move(inputs)), device_(a.device()) {}

  NamedTensors run() && {
    of_every_dtype();
    rearranging();
    if (a.dtype() != boolean) of_numbers();
    if (isdtype(a.dtype(), "integral")) of_integers();
    if (isdtype(a.dtype(), "real floating")) of_floats();
    if (a.dtype() == f64) of_no_input();
    return std::move(results_);
  }

 private:
#define UNARY(name) CASE("np." #name "(a)", name(a))
#define BINARY(name) CASE("np." #name "(a, b)", name(a, b))

  static Tensor with(Tensor x, std::initializer_list<Index> indices, const Operand& value) {
    return x.set(indices, value);
  }

  static Tensors larger(const Tensors& x, const Tensors& y) { return {maximum(x[0], y[0])}; }
  static Scanned running_maximum(const Tensors& state, const Tensors& slices) {
    return {larger(state, slices), larger(state, slices)};
  }
  static Tensors rolled(const Tensor& /*step*/, const Tensors& state) {
    return {roll(state[0], 1, 1)};
  }

  void of_every_dtype() {
    BINARY(add), BINARY(multiply), BINARY(maximum), BINARY(minimum), BINARY(equal);
    BINARY(not_equal), BINARY(less), BINARY(less_equal), BINARY(greater), BINARY(greater_equal);
    BINARY(logical_and), BINARY(logical_or), BINARY(logical_xor), BINARY(isclose), BINARY(isin);
    UNARY(logical_not), UNARY(abs), UNARY(isnan), UNARY(isinf), UNARY(isfinite), UNARY(real);
    UNARY(zeros_like), UNARY(ones_like), UNARY(sum), UNARY(max), UNARY(min), UNARY(all);
    UNARY(any), UNARY(argmax), UNARY(argmin), UNARY(count_nonzero), UNARY(mean), UNARY(diff);
    CASE("np.zeros_like(a)", empty_like(a));
    CASE("a[:, 2:5]", dynamic_slice(a, full({}, -5, i32, device_), 3, 1));
    CASE("np.concatenate([a[:1], b[:2], a[3:]])",
         dynamic_update_slice(a, b[slice(0, 2)], ones({}, i64, device_)));
    CASE("np.maximum.accumulate(a, 1)", associative_scan(larger, {a}, 1)[0]);
    CASE("np.maximum.accumulate(a[::-1])[::-1]",
         scan(running_maximum, {a[-1]}, {a}, 0, Direction::backward).outputs[0]);
    CASE("np.roll(a, 3, 1)", fori_loop(0, 3, rolled, {a})[0]);
    CASE("a if a.any() else b",
         cond(any(a), [this] { return Tensors{a}; }, [this] { return Tensors{b}; })[0]);
    CASE("np.full_like(a, 1)", full_like(a, 1));
    CASE("np.asarray([np.allclose(a, a), np.allclose(a, b)])",
         asarray({allclose(a, a), allclose(a, b)}, device_));
    CASE("np.where(mask, a, v)", where(mask, a, v));
    CASE("a.astype(np.float64)", astype(a, f64));
    CASE("np.sum(a, 0, keepdims=True)", sum(a, 0, keepdims));
    CASE("np.prod(a[:2], 0)", prod(a[slice(none, 2)], 0));
    CASE("np.argmin(a, 1)", argmin(a, 1));
    CASE("np.var(a, 1, correction=1)", var(a, 1, {}, 1));
    CASE("np.std(a, 0)", stddev(a, 0));
    CASE("np.cumulative_sum(a, axis=1, include_initial=True)",
         cumulative_sum(a, 1, IncludeInitial::yes));
    CASE("np.cumulative_prod(a[:2], axis=0)", cumulative_prod(a[slice(none, 2)]));
    CASE("np.sort(a, 0)", sort(a, 0));
    CASE("np.argsort(a, stable=True)", argsort(a));
    CASE("np.sort(a)[:, :-4:-1]", topk(a, 3).values);
    CASE("np.unique(a)", unique_values(a));
    CASE("np.unique(a, return_counts=True)[1]", unique_counts(a).counts);
    CASE("np.unique(a, return_inverse=True)[1]", unique_inverse(a).inverse_indices);
    CASE("np.unique(a, return_index=True)[1]", unique_all(a).indices);
    CASE("np.searchsorted(np.sort(v), a, 'right')", searchsorted(sort(v), a, Side::right));
    CASE("np.stack(np.nonzero(a))", stack(nonzero(a)));
    CASE("a @ b.T", matmul(a, b.T()));
    CASE("np.concatenate([a[:1] @ b.T, a[1:] @ a.T])",
         grouped_matmul(a, stack({b.T(), a.T()}),
                        asarray({int64_t{0}, int64_t{1}, a.shape()[0]}, a.device())));
    BINARY(vecdot);
    CASE("np.outer(v, v)", outer(v, v));
    CASE("np.tensordot(a, b, (0, 0))", tensordot(a, b, 0, 0));
    CASE("np.einsum('ij,kj->ki', a, b)", einsum("ij,kj->ki", {a, b}));
  }

  void rearranging() {
    UNARY(tril), UNARY(flip), UNARY(matrix_transpose);
    CASE("np.triu(a, -1)", triu(a, -1));
    CASE("a.reshape(7, -1)", reshape(a, {7, -1}));
    CASE("np.broadcast_to(v, (2, 7))", broadcast_to(v, {2, 7}));
    CASE("np.stack(np.broadcast_arrays(a, v), 1)", stack(broadcast_arrays({a, v}), 1));
    CASE("np.permute_dims(a[None], (2, 0, 1))", permute_dims(a[newaxis], {2, 0, 1}));
    CASE("np.moveaxis(a[None], (0, 1), (-1, 0))", moveaxis(a[newaxis], {0, 1}, {-1, 0}));
    CASE("np.roll(a, -9)", roll(a, -9));
    CASE("np.roll(a, (1, -2), (0, 1))", roll(a, {1, -2}, {0, 1}));
    CASE("np.pad(a, ((1, 0), (2, 3)), constant_values=1)", pad(a, {{1, 0}, {2, 3}}, true));
    CASE("np.concat([a, b, c], axis=1)", concat({a, b, c}, 1));
    CASE("np.unstack(a, axis=1)[2]", unstack(a, 1)[2]);
    CASE("np.expand_dims(a, (0, -1))", expand_dims(a, {0, -1}));
    CASE("np.squeeze(a[:1])", squeeze(a[slice(none, 1)]));
    CASE("np.tile(a, (2, 1, 3))", tile(a, {2, 1, 3}));
    CASE("np.repeat(a, 2)", repeat(a, 2));
    CASE("np.repeat(a, np.abs(rows[0]), 1)", repeat(a, abs(rows[0]), 1));
    CASE("np.stack(np.meshgrid(v, a[:, 0]))", stack(meshgrid({v, a[{slice(), 0}]})));

    CASE("a[-1:0:-2, None, 1:]", a[{slice(-1, 0, -2), newaxis, slice(1, none)}]);
    CASE("a[rows, columns[0]]", a[{rows, columns[0]}]);
    CASE("a[rows[0], None, 2]", a[{rows[0], newaxis, 2}]);
    CASE("a[None][:, rows[0], None, columns[0]]",
         a[newaxis][{slice(), rows[0], newaxis, columns[0]}]);
    CASE("a[mask]", a[mask]);
    CASE("a[..., mask[0]]", a[{ellipsis, mask[0]}]);
    CASE("np.take(a, columns, 1)", take(a, columns, 1));
    CASE("np.take_along_axis(a, rows, 0)", take_along_axis(a, rows, 0));
    CASE("np.take_along_axis(a, columns, 1)", gather(a, {none, columns}));
    CASE("assigned(a, np.s_[1:, ::-3], b[0, :3])",
         with(a, {slice(1, none), slice(none, none, -3)}, b[{0, slice(none, 3)}]));
    CASE("assigned(a, (rows, columns), b)", with(a, {rows, columns}, b));
    CASE("assigned(a, mask, 1)", with(a, {mask}, true));
    CASE("assigned(a, mask, b[mask])", with(a, {mask}, b[mask]));
    CASE("assigned(a, mask[:, 0], v)", with(a, {mask[{slice(), 0}]}, v));
    CASE("applied(np.add, a, (rows, columns), b)", scatter_add(a, {rows, columns}, b));
    CASE("applied(np.maximum, a, (rows, columns), b)", scatter_max(a, {rows, columns}, b));
    CASE("applied(np.minimum, a, (rows, columns), b)", scatter_min(a, {rows, columns}, b));
  }

  void of_numbers() {
    BINARY(subtract), BINARY(divide), BINARY(floor_divide), BINARY(remainder);
    UNARY(negative), UNARY(positive), UNARY(sign), UNARY(square), UNARY(conj), UNARY(signbit);
    UNARY(floor), UNARY(ceil), UNARY(trunc), UNARY(round);
    CASE("np.clip(a, b, c)", clip(a, b, c));
    CASE("np.clip(a, None, 2)", clip(a, none, 2));
    CASE("np.pow(a, 3)", pow(a, 3));
    CASE("np.pow(np.abs(a), b % 4)", pow(abs(a), b % 4));
    CASE("np.diff(a, 2, 0)", diff(a, 0, 2));
    CASE("applied(np.add, np.zeros_like(v), columns, a)", scatter(a, {columns}, {7}));
  }

  void of_integers() {
    BINARY(bitwise_and), BINARY(bitwise_or), BINARY(bitwise_xor), UNARY(bitwise_invert);
    CASE("a << (b & 7)", bitwise_left_shift(a, b & 7));
    CASE("a >> (b & 7)", bitwise_right_shift(a, b & 7));
    CASE("np.bincount(np.abs(v), minlength=3)", bincount(abs(v), 3));
    CASE("np.bincount(np.abs(v), b[0])", bincount(abs(v), b[0].astype(f64)));
  }

  void of_floats() {
    UNARY(sqrt), UNARY(exp), UNARY(expm1), UNARY(log), UNARY(log1p), UNARY(log2), UNARY(log10);
    UNARY(sin), UNARY(cos), UNARY(tan), UNARY(asin), UNARY(acos), UNARY(atan), UNARY(sinh);
    UNARY(cosh), UNARY(tanh), UNARY(asinh), UNARY(acosh), UNARY(atanh), UNARY(reciprocal);
    BINARY(atan2), BINARY(hypot), BINARY(copysign), BINARY(logaddexp), BINARY(pow);
    CASE("np.nextafter(a, b) - a", nextafter(a, b) - a);
    CASE("1 / np.sqrt(a)", rsqrt(a));
    CASE("np.vectorize(math.erf)(a).astype(a.dtype)", erf(a));
    if (a.dtype() == f16) return;  // NumPy's solvers do not take it
    CASE("np.linalg.inv(m)", linalg::inv(m));
    CASE("np.linalg.solve(m, b[:4])", linalg::solve(m, b[slice(none, 4)]));
    CASE("np.linalg.det(m)", linalg::det(m));
    CASE("np.linalg.cholesky(m)", linalg::cholesky(m));
    CASE("np.abs(np.linalg.qr(a).R)", abs(linalg::qr(a).r));
    CASE("np.linalg.svdvals(a)", linalg::svd(a).s);
    CASE("np.linalg.eigvalsh(m)", linalg::eigh(m).eigenvalues);
  }

  void of_no_input() {
    CASE("a.view(np.int64)", bitcast(a, i64));
    CASE("np.zeros(np.broadcast_shapes((2, 1), (3,)))",
         zeros(broadcast_shapes({Shape{2, 1}, Shape{3}}), f64, device_));
    CASE("np.zeros(2)", empty({2}, f64, device_));
    CASE("np.ones((2, 0), np.uint16)", ones({2, 0}, u16, device_));
    CASE("np.full((2, 3), -7)", full({2, 3}, -7, {}, device_));
    CASE("np.eye(3, 5, 1)", eye(3, 5, 1, f64, device_));
    CASE("np.arange(10, -3, -4)", arange(10, -3, -4, i64, device_));
    CASE("np.arange(0.5, 2, 0.1)", arange(0.5, 2, 0.1, f64, device_));
    CASE("np.linspace(-1, 2, 7)", linspace(-1, 2, 7, f64, device_));
    CASE("np.linspace(-1, 9, 7, endpoint=False, dtype=np.int32)",
         linspace(-1, 9, 7, Endpoint::no, i32, device_));
    CASE("np.zeros(1, np.result_type(np.int8, np.uint32))",
         zeros({1}, result_type(i8, u32), device_));
    CASE(
        "np.asarray([np.can_cast('u1', 'i2'), np.can_cast('u1', 'i1'), np.isdtype(a.dtype, "
        "'numeric')])",
        asarray({can_cast(u8, i16), can_cast(u8, i8), isdtype(a.dtype(), "numeric")}, device_));
    CASE("np.asarray([np.finfo('f2').max, np.finfo('f2').eps, np.iinfo('i2').min], 'f8')",
         asarray({finfo(f16).max, finfo(f16).eps, 1.0 * iinfo(i16).min}, device_));
  }

  Device device_;
  NamedTensors results_;
};

// With an input named "a", "x" or "z", the cases. Otherwise each input as it is printed, and as it
// is.
NamedTensors results_for(const NamedTensors& in) {
  if (in.contains("x")) return edge_cases(in.at("x"), in.at("y"));
  if (in.contains("z")) return signal_cases(in.at("z"), in.at("w"));
  if (in.contains("a")) {
    return Cases({in.at("a"), in.at("b"), in.at("c"), in.at("m"), in.at("v"), in.at("rows"),
                  in.at("columns"), in.at("mask")})
        .run();
  }
  NamedTensors results = in;
  for (const auto& [name, tensor] : in) {
    std::ostringstream printed;
    printed << tensor;
    const std::string text = printed.str();
    results["printed " + name] = asarray(std::vector<uint8_t>(text.begin(), text.end()));
  }
  return results;
}

}  // namespace

int main(int argc, char** argv) {
  if (argc != 3) {
    std::cerr << "usage: numpy_cases INPUTS RESULTS\n";
    return 2;
  }
  try {
    const NamedTensors inputs = load_all(argv[1]);
    const NamedTensors results =
        inputs.contains("format")
            ? NamedTensors{{"dense", sparse::to_dense(sparse::load_npz(argv[1]))}}
            : results_for(inputs);
    // One at a time, as a user's would be.
    for (const auto& [name, tensor] : results) tensor.eval();
    save_all(argv[2], results);
  } catch (const Error& error) {
    std::cerr << error.what() << "\n";
    return 1;
  }
}
