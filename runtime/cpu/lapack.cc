#include <algorithm>
#include <cmath>
#include <complex>
#include <limits>
#include <tuple>

#include "runtime/calls/solver_call.h"
#include "runtime/calls/workspace.h"
#include "runtime/cpu/calls.h"

// LAPACK's Fortran interface, which has no header of its own. Each size_t is a string's length.
// NOLINTBEGIN(readability-identifier-naming)
namespace braze::runtime::lapack {

using Size = const int*;
using Mode = const char*;
template <class T>
using Getrf = void(Size m, Size n, T* a, Size lda, int* pivots, int* info);
template <class T>
using Getrs = void(Mode trans, Size n, Size nrhs, const T* a, Size lda, const int* pivots, T* b,
                   Size ldb, int* info, size_t);
template <class T>
using Trtrs = void(Mode uplo, Mode trans, Mode diag, Size n, Size nrhs, const T* a, Size lda, T* b,
                   Size ldb, int* info, size_t, size_t, size_t);
template <class T>
using Potrf = void(Mode uplo, Size n, T* a, Size lda, int* info, size_t);
template <class T>
using Geqrf = void(Size m, Size n, T* a, Size lda, T* tau, T* work, Size lwork, int* info);
template <class T>
using Orgqr = void(Size m, Size n, Size k, T* a, Size lda, const T* tau, T* work, Size lwork,
                   int* info);
template <class T>
using Geqrt = void(Size m, Size n, Size nb, T* a, Size lda, T* t, Size ldt, T* work, int* info);
template <class T>
using Gemqrt = void(Mode side, Mode trans, Size m, Size n, Size k, Size nb, const T* v, Size ldv,
                    const T* t, Size ldt, T* c, Size ldc, T* work, int* info, size_t, size_t);
template <class T>
using Gesdd = void(Mode jobz, Size m, Size n, T* a, Size lda, T* s, T* u, Size ldu, T* vt,
                   Size ldvt, T* work, Size lwork, int* iwork, int* info, size_t);
template <class T>
using Syevd = void(Mode jobz, Mode uplo, Size n, T* a, Size lda, T* w, T* work, Size lwork,
                   int* iwork, Size liwork, int* info, size_t, size_t);
// The complex forms have a real workspace too.
template <class T>
using ComplexGesdd = void(Mode jobz, Size m, Size n, std::complex<T>* a, Size lda, T* s,
                          std::complex<T>* u, Size ldu, std::complex<T>* vt, Size ldvt,
                          std::complex<T>* work, Size lwork, T* rwork, int* iwork, int* info,
                          size_t);
template <class T>
using Heevd = void(Mode jobz, Mode uplo, Size n, std::complex<T>* a, Size lda, T* w,
                   std::complex<T>* work, Size lwork, T* rwork, Size lrwork, int* iwork,
                   Size liwork, int* info, size_t, size_t);

extern "C" {
Getrf<float> sgetrf_;
Getrf<double> dgetrf_;
Getrs<float> sgetrs_;
Getrs<double> dgetrs_;
Trtrs<float> strtrs_;
Trtrs<double> dtrtrs_;
Potrf<float> spotrf_;
Potrf<double> dpotrf_;
Geqrf<float> sgeqrf_;
Geqrf<double> dgeqrf_;
Orgqr<float> sorgqr_;
Orgqr<double> dorgqr_;
Geqrt<float> sgeqrt_;
Geqrt<double> dgeqrt_;
Gemqrt<float> sgemqrt_;
Gemqrt<double> dgemqrt_;
Gesdd<float> sgesdd_;
Gesdd<double> dgesdd_;
Syevd<float> ssyevd_;
Syevd<double> dsyevd_;
Getrf<std::complex<float>> cgetrf_;
Getrf<std::complex<double>> zgetrf_;
Getrs<std::complex<float>> cgetrs_;
Getrs<std::complex<double>> zgetrs_;
Trtrs<std::complex<float>> ctrtrs_;
Trtrs<std::complex<double>> ztrtrs_;
Potrf<std::complex<float>> cpotrf_;
Potrf<std::complex<double>> zpotrf_;
Geqrf<std::complex<float>> cgeqrf_;
Geqrf<std::complex<double>> zgeqrf_;
Orgqr<std::complex<float>> cungqr_;
Orgqr<std::complex<double>> zungqr_;
Geqrt<std::complex<float>> cgeqrt_;
Geqrt<std::complex<double>> zgeqrt_;
Gemqrt<std::complex<float>> cgemqrt_;
Gemqrt<std::complex<double>> zgemqrt_;
ComplexGesdd<float> cgesdd_;
ComplexGesdd<double> zgesdd_;
Heevd<float> cheevd_;
Heevd<double> zheevd_;
}

}  // namespace braze::runtime::lapack
// NOLINTEND(readability-identifier-naming)

namespace braze::runtime {
namespace {

using ir::Op;
using namespace lapack;

// LAPACK's blocked routines want this many columns of workspace, besides their documented minimum.
constexpr int64_t kBlockSize = 64;
constexpr int kLeastTallRows = 1024;

// In elements. The workspace query is of no use: it answers in a float, which rounds.
int64_t work_length(const SolverProblem& problem) {
  const int64_t n = problem.n;
  switch (problem.solver) {
    case ir::Solver::kQr:
      return n * kBlockSize;
    case ir::Solver::kSvd:
      return 4 * n * n + 7 * n + (problem.m + n) * kBlockSize;
    case ir::Solver::kEigh:
      return 2 * n * n + 6 * n + 1 + n * kBlockSize;
    case ir::Solver::kSolve:
    case ir::Solver::kTriangularSolve:
    case ir::Solver::kLu:
    case ir::Solver::kDeterminant:
    case ir::Solver::kCholesky:
      return 0;
  }
  support::unreachable();
}

int64_t real_work_length(const SolverProblem& problem) {
  const int64_t n = problem.n;
  if (!is_complex(problem.dtype)) return 0;
  if (problem.solver == ir::Solver::kSvd) return n * std::max(5 * n + 7, 2 * (problem.m + n) + 1);
  return problem.solver == ir::Solver::kEigh ? 2 * n * n + 5 * n + 1 : 0;
}

template <class T>
class LapackCall : public LibraryCall, private SolverProblem {
 public:
  explicit LapackCall(const SolverProblem& problem)
      : SolverProblem(problem),
        work_length_(static_cast<int>(work_length(problem))),
        real_work_length_(static_cast<int>(real_work_length(problem))),
        integer_count_(kIntegersPerColumn * k),
        copy_(layout_.reserve<T>(node.op == Op::kQr || node.op == Op::kTriangularSolve ? k
                                                                                       : elements)),
        work_(layout_.reserve<T>(work_length_)),
        real_work_(layout_.reserve<Real>(real_work_length_)),
        integers_(layout_.reserve<int>(integer_count_)) {}

  [[nodiscard]] int64_t workspace_bytes() const override { return layout_.bytes(); }

  [[nodiscard]] absl::Status run(const CallFrame& frame) const override {
    for (int64_t i = 0; i < batch; ++i) {
      const Matrix matrix{.index = i,
                          .a = operand<T>(frame, 0) + i * elements,
                          .results = result<T>(frame),
                          .copy = WorkspaceLayout::at<T>(frame, copy_),
                          .work = WorkspaceLayout::at<T>(frame, work_),
                          .real_work = WorkspaceLayout::at<Real>(frame, real_work_),
                          .integers = WorkspaceLayout::at<int>(frame, integers_)};
      if (compute(frame, matrix) != 0) *frame.fault(id) = 1;
    }
    return absl::OkStatus();
  }

 private:
  using Real = PartOf<T>;
  static constexpr bool kIsComplex = std::is_class_v<T>;
  static constexpr int kIntegersPerColumn = 8;  // gesdd's need, which is the greatest

  struct Matrix {
    int64_t index;
    const T* a;
    T* results;  // the first, of the whole batch
    T* copy;
    T* work;
    Real* real_work;
    int* integers;
  };

  // Each gives LAPACK's `info`, where that is a fault.
  [[nodiscard]] int compute(const CallFrame& frame, const Matrix& matrix) const {
    switch (solver) {
      case ir::Solver::kSolve:
        return solve(matrix, operand<T>(frame, 1));
      case ir::Solver::kTriangularSolve:
        return solve_triangular(matrix, operand<T>(frame, 1));
      case ir::Solver::kLu:
        return lu(matrix, result<int>(frame, 1));
      case ir::Solver::kDeterminant:
        if constexpr (!kIsComplex) return determinant(matrix);
        break;  // tracing takes a complex one from the factors
      case ir::Solver::kCholesky:
        return cholesky(matrix);
      case ir::Solver::kQr:
        return qr(matrix, result<T>(frame, 1));
      case ir::Solver::kSvd:
        return svd(matrix, result<T>(frame, 1), result<Real>(frame, 2));
      case ir::Solver::kEigh:
        return eigh(matrix, result<Real>(frame, 1));
    }
    support::unreachable();
  }

  static T* copy(const T* from, int64_t count, T* to) {
    if (from != to) std::copy_n(from, count, to);
    return to;
  }

  [[nodiscard]] int factor(const Matrix& matrix) const {
    int info = 0;
    for_type<T>(sgetrf_, dgetrf_, cgetrf_, zgetrf_)(&n, &n, copy(matrix.a, elements, matrix.copy),
                                                    &n, matrix.integers, &info);
    return info;
  }

  // A singular matrix has factors too.
  int lu(Matrix matrix, int* pivots) const {
    matrix.copy = matrix.results + matrix.index * elements;
    matrix.integers = pivots + matrix.index * n;
    std::ignore = factor(matrix);
    return 0;
  }

  T* copy_right_sides(const Matrix& matrix, const T* b) const {
    const int64_t size = int64_t{n} * right_sides;
    return copy(b + matrix.index * size, size, matrix.results + matrix.index * size);
  }

  int solve_triangular(const Matrix& matrix, const T* b) const {
    int info = 0;
    for_type<T>(strtrs_, dtrtrs_, ctrtrs_, ztrtrs_)(
        is_row_major ? "U" : "L", is_row_major ? "T" : "N", "N", &n, &right_sides, matrix.a, &n,
        copy_right_sides(matrix, b), &n, &info, 1, 1, 1);
    return info;
  }

  int solve(const Matrix& matrix, const T* b) const {
    const int singular = factor(matrix);
    T* x = copy_right_sides(matrix, b);
    int info = 0;
    for_type<T>(sgetrs_, dgetrs_, cgetrs_, zgetrs_)("N", &n, &right_sides, matrix.copy, &n,
                                                    matrix.integers, x, &n, &info, 1);
    return singular;
  }

  [[nodiscard]] int determinant(const Matrix& matrix) const {
    // The exponent is kept apart, so that a partial product cannot overflow.
    double fraction = factor(matrix) == 0 ? 1 : 0;
    int64_t exponent = 0;
    for (int64_t i = 0; i < n; ++i) {
      const double pivot = matrix.copy[i * n + i];
      int shift = 0;
      fraction = std::frexp(fraction * (matrix.integers[i] == i + 1 ? pivot : -pivot), &shift);
      exponent += shift;
    }
    matrix.results[matrix.index] = fraction == 0 ? 0 : std::scalbln(fraction, exponent);
    return 0;
  }

  [[nodiscard]] int cholesky(const Matrix& matrix) const {
    int info = 0;
    T* l = copy(matrix.a, elements, matrix.results + matrix.index * elements);
    for_type<T>(spotrf_, dpotrf_, cpotrf_, zpotrf_)("L", &n, l, &n, &info, 1);
    return info;
  }

  [[nodiscard]] int qr(const Matrix& matrix, T* qs) const {
    int info = 0;
    T* tau = matrix.copy;
    T* r = copy(matrix.a, elements, matrix.results + matrix.index * elements);
    const int64_t size = int64_t{m} * k;
    T* q = qs + matrix.index * size;
    // geqrf and orgqr take the last 128 columns one at a time, which is slow once they leave the
    // cache.
    if (m >= kLeastTallRows) {
      const int block = std::min<int>(k, kBlockSize / 2);
      T* factors = matrix.work + int64_t{block} * n;
      for_type<T>(sgeqrt_, dgeqrt_, cgeqrt_, zgeqrt_)(&m, &n, &block, r, &m, factors, &block,
                                                      matrix.work, &info);
      std::fill_n(q, size, T(0));
      for (int64_t i = 0; i < k; ++i) q[i * m + i] = T(1);
      // The reflectors from `first` on leave the rows and columns before it as they are.
      for (int first = (k - 1) / block * block; first >= 0; first -= block) {
        const int rows = m - first;
        const int columns = k - first;
        const int count = std::min(block, columns);
        const int64_t corner = int64_t{first} * m + first;
        for_type<T>(sgemqrt_, dgemqrt_, cgemqrt_, zgemqrt_)(
            "L", "N", &rows, &columns, &count, &count, r + corner, &m,
            factors + int64_t{first} * block, &block, q + corner, &m, matrix.work, &info, 1, 1);
      }
      return 0;
    }
    for_type<T>(sgeqrf_, dgeqrf_, cgeqrf_, zgeqrf_)(&m, &n, r, &m, tau, matrix.work, &work_length_,
                                                    &info);
    copy(r, size, q);
    for_type<T>(sorgqr_, dorgqr_, cungqr_, zungqr_)(&m, &k, &k, q, &m, tau, matrix.work,
                                                    &work_length_, &info);
    return 0;
  }

  [[nodiscard]] int svd(const Matrix& matrix, T* vt, Real* s) const {
    int info = 0;
    const auto call = [&](auto... real_work) {
      for_type<T>(sgesdd_, dgesdd_, cgesdd_, zgesdd_)(
          "S", &m, &n, copy(matrix.a, elements, matrix.copy), &m, s + matrix.index * n,
          matrix.results + matrix.index * elements, &m, vt + matrix.index * n * n, &n, matrix.work,
          &work_length_, real_work..., matrix.integers, &info, 1);
    };
    if constexpr (kIsComplex) {
      call(matrix.real_work);
    } else {
      call();
    }
    return info;
  }

  [[nodiscard]] int eigh(const Matrix& matrix, Real* all_values) const {
    int info = 0;
    T* vectors = copy(matrix.a, elements, matrix.results + matrix.index * elements);
    const auto call = [&](auto... real_work) {
      for_type<T>(ssyevd_, dsyevd_, cheevd_, zheevd_)(
          "V", "L", &n, vectors, &n, all_values + matrix.index * n, matrix.work, &work_length_,
          real_work..., matrix.integers, &integer_count_, &info, 1, 1);
    };
    if constexpr (kIsComplex) {
      call(matrix.real_work, &real_work_length_);
    } else {
      call();
    }
    return info;
  }

  WorkspaceLayout layout_;
  int work_length_;
  int real_work_length_;
  int integer_count_;
  int64_t copy_;
  int64_t work_;
  int64_t real_work_;
  int64_t integers_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<LibraryCall>> prepare_lapack_call(const ir::Plan& plan,
                                                                 const ir::Step& step) {
  const SolverProblem problem(plan, step);
  if (std::max(work_length(problem), real_work_length(problem)) > std::numeric_limits<int>::max()) {
    return absl::InvalidArgumentError("the matrix is too large for LAPACK's 32-bit workspace");
  }
  if (problem.dtype == ir::DType::kC64)
    return std::make_unique<LapackCall<std::complex<float>>>(problem);
  if (problem.dtype == ir::DType::kC128)
    return std::make_unique<LapackCall<std::complex<double>>>(problem);
  if (problem.dtype == ir::DType::kF64) return std::make_unique<LapackCall<double>>(problem);
  return std::make_unique<LapackCall<float>>(problem);
}

}  // namespace braze::runtime
