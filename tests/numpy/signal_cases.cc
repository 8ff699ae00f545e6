// Complex numbers, Fourier transforms and sparse matrices.
#include <braze/fft.h>
#include <braze/sparse.h>

#include <complex>

#include "tests/numpy/edge_cases.h"

namespace {

using namespace braze;
using namespace dtypes;

class SignalCases {
 public:
  SignalCases(Tensor first, Tensor second) : z(std::move(first)), w(std::move(second)) {}

  NamedTensors run() && {
    functions();
    if (z.ndim() == 1) return std::move(results_);
    arithmetic();
    transforms();
    sparse_matrices();
    if (z.size() > 1 && all(isfinite(z)).item<bool>()) matrices();
    return std::move(results_);
  }

 private:
#define OF_Z(name) CASE("np." #name "(z)", name(z))

  void functions() {
    OF_Z(abs), OF_Z(real), OF_Z(imag), OF_Z(angle), OF_Z(conj), OF_Z(negative), OF_Z(round);
    OF_Z(isnan), OF_Z(isinf), OF_Z(isfinite), OF_Z(nan_to_num), OF_Z(logical_not);
    OF_Z(sqrt), OF_Z(exp), OF_Z(log), OF_Z(log2), OF_Z(log10);
    OF_Z(sin), OF_Z(cos), OF_Z(tan), OF_Z(asin), OF_Z(acos), OF_Z(atan);
    OF_Z(sinh), OF_Z(cosh), OF_Z(tanh), OF_Z(asinh), OF_Z(acosh), OF_Z(atanh);
    CASE("z", complex(real(z), imag(z)));
    CASE("z == w", z == w);
    CASE("z != 1", z != 1);
  }

  void arithmetic() {
    CASE("z + w", z + w);
    CASE("z - w.real", z - real(w));
    CASE("2 - z", 2 - z);
    CASE("z * w", z * w);
    CASE("w.imag * (1 - 2j)", imag(w) * std::complex(1.0, -2.0));
    CASE("w / w[::-1] / 3 / w.real", w / flip(w, 0) / 3 / real(w));
    CASE("np.reciprocal(w)", reciprocal(w));
    CASE("1 / np.sqrt(w)", rsqrt(w));
    CASE("np.sign(w)", sign(w));
    CASE("np.expm1(w / 100)", expm1(w / 100));
    CASE("scipy.special.log1p(w / 8)", log1p(w / 8));
    CASE("np.exp2(w)", exp2(w));
    CASE("w ** w[::-1]", pow(w, flip(w, 0)));
    CASE("w ** -5 + w ** 0.5", pow(w, -5) + pow(w, 0.5));
    CASE("np.isclose(z, z + 1e-7 * w, 1e-5, 0)", isclose(z, z + 1e-7 * w, 1e-5, 0));
    CASE("np.where(w.real > 0, z, 1j)", where(real(w) > 0, z, std::complex(0.0, 1.0)));
    CASE("z.astype('c16')", z.astype(c128));
    CASE("np.full_like(z, 2 - 1j)", full_like(z, std::complex(2.0, -1.0)));
    CASE("np.sum(z, 1)", sum(z, 1));
    CASE("np.mean(w, 0)", mean(w, 0));
    CASE("np.prod(w, 1)", prod(w, 1));
    CASE("np.var(w, 1)", var(w, 1));
    CASE("np.count_nonzero(z)", count_nonzero(z));
    CASE("np.nansum(z, 1)", nansum(z, 1));
    CASE("np.cumsum(z, 1)", cumulative_sum(z, 1));
    CASE("np.cumprod(w, 1)", cumulative_prod(w, 1));
    CASE("np.diff(z)", diff(z));
    CASE("w @ w.T", matmul(w, w.T()));
    CASE("w.real @ w.T", matmul(real(w), w.T()));
    CASE("np.vecdot(w, w * w)", vecdot(w, w * w));
    CASE("np.einsum('ij,ij->j', w, w)", einsum("ij,ij->j", {w, w}));
    CASE("np.linalg.vector_norm(w, axis=1)", linalg::vector_norm(w, 1));
    CASE("np.concat([z, w.real])", concat({z, real(w)}));
    CASE("np.pad(z, 1, constant_values=2j)", pad(z, {{1, 1}, {1, 1}}, std::complex(0.0, 2.0)));
    CASE("np.tril(np.roll(z, 2, 1))", tril(roll(z, 2, 1)));
    CASE("z[w.real > 0]", z[real(w) > 0]);
    CASE("assigned(z, (..., slice(0, 1)), 3j)", with_first_column(z, std::complex(0.0, 3.0)));
  }

  static Tensor with_first_column(Tensor x, const Operand& value) {
    return x.set({ellipsis, slice(0, 1)}, value);
  }

  void transforms() {
    using namespace fft;
    CASE("np.isfinite(np.fft.fft(z))", isfinite(fft::fft(z)));
    CASE("np.fft.fft(w, 37, norm='ortho')", fft::fft(w, 37, -1, Norm::ortho));
    CASE("np.fft.ifft(w, 4, 0)", ifft(w, 4, 0));
    CASE("np.fft.rfft(w.real, 12, norm='forward')", rfft(real(w), 12, -1, Norm::forward));
    CASE("np.fft.irfft(w, 9)", irfft(w, 9));
    CASE("np.fft.hfft(w, 6)", hfft(w, 6));
    CASE("np.fft.ihfft(w.imag)", ihfft(imag(w)));
    CASE("np.fft.fftshift(z)", fftshift(z));
    CASE("np.fft.ifftshift(z, 1)", ifftshift(z, 1));
    CASE("np.fft.fftfreq(7, 0.1)", fftfreq(7, 0.1, f64, z.device()));
    CASE("np.fft.rfftfreq(6)", rfftfreq(6, 1, f64, z.device()));
    CASE("np.fft.ifftn(w, (3, 8), (1, 0))", ifftn(w, {1, 0}, Shape{3, 8}));
    if (w.size() < 2) return;
    CASE("np.fft.fftn(w)", fftn(w));
    CASE("np.fft.rfftn(w.real, (4,), (1,))", rfftn(real(w), {}, Shape{4}));
    CASE("np.fft.rfftn(w.real)", rfftn(real(w)));
    CASE("np.fft.irfftn(w)", irfftn(w));
  }

  void sparse_matrices() {
    using namespace sparse;
    results_["d\nd"] = where(real(w) > 0, z, 0);
    const Csr a = from_dense(results_["d\nd"]);
    CASE("d", to_dense(a));
    CASE("d.T", to_dense(transpose(a)));
    CASE("scipy.sparse.csr_array(d).indptr", a.offsets);
    CASE("scipy.sparse.csr_array(d.real) @ w.real.T",
         sparse::matmul({a.offsets, a.columns, real(a.values), a.shape}, real(w).T()));
    CASE("np.stack([z.T[:0].sum(0), z.T.sum(0)])",
         segment_sum(z.T(), asarray<int64_t>({0, 0, z.shape()[1]}, z.device())));
    const Tensor flat = reshape(z, {z.size()});
    const Tensor i = arange(z.size(), i64, z.device());
    CASE("scipy.sparse.coo_array((z.ravel(), np.arange(z.size) % [[2], [3]]), (4, 3)).tocsr().data",
         from_coo(i % 2, i % 3, flat, {4, 3}).values);
  }

  void matrices() {
    using namespace linalg;
    const Tensor m = results_["m\nm"] =
        z[{slice(), slice(0, 5)}] + 8 * eye(5, z.dtype(), z.device());
    const Tensor h = results_["h\nh"] = matmul(m, conj(m).T());
    CASE("np.linalg.solve(m, w)", solve(m, w));
    CASE("np.linalg.inv(m)", inv(m));
    CASE("np.linalg.det(m)", det(m));
    CASE("np.linalg.slogdet(m)[0]", slogdet(m).sign);
    CASE("np.linalg.slogdet(m)[1]", slogdet(m).logabsdet);
    CASE("np.linalg.solve(m, w)", lu_solve(lu_factor(m), w));
    CASE("np.linalg.solve(np.triu(m), w)", solve_triangular(m, w, Triangle::upper));
    CASE("np.linalg.cholesky(h)", cholesky(h));
    CASE("np.linalg.solve(h, w)", cholesky_solve(cholesky(h), w));
    CASE("np.linalg.eigvalsh(h)", eigvalsh(h));
    CASE("np.linalg.svdvals(z)", svdvals(z));
    CASE("np.linalg.pinv(m)", pinv(m));
    CASE("np.linalg.lstsq(m[:, :3], w)[0]", lstsq(m[{slice(), slice(0, 3)}], w));
    CASE("np.linalg.matrix_norm(z, ord=2)", matrix_norm(z, 2));
    CASE("np.cov(z).astype(z.dtype)", cov(z));
    const Qr factors = qr(z.T());
    CASE("z.T", matmul(factors.q, factors.r));
    const Svd parts = svd(z);
    CASE("z", matmul(parts.u * parts.s, parts.vh));
    const Eigh modes = eigh(h);
    CASE("h", matmul(modes.eigenvectors * modes.eigenvalues, conj(modes.eigenvectors).T()));
  }

  // NOLINTBEGIN(readability-identifier-naming): as the cases spell them.
  Tensor z;
  Tensor w;
  // NOLINTEND(readability-identifier-naming)
  NamedTensors results_;
};

}  // namespace

NamedTensors signal_cases(const Tensor& z, const Tensor& w) { return SignalCases(z, w).run(); }
