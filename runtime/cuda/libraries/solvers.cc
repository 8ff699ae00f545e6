// The solver nodes on a GPU. Nothing here reads a status back: a kernel turns them into the fault.
#include <limits>
#include <vector>

#include "codegen/kernels/helpers.h"
#include "runtime/calls/solver_call.h"
#include "runtime/calls/workspace.h"
#include "runtime/compile/kernel_loading.h"
#include "runtime/cuda/libraries/calls.h"
#include "runtime/cuda/libraries/cusolver.h"

namespace braze::runtime::cuda {
namespace {

using ir::Op;

// Batched routines put their matrices on one axis of a grid, and count elements in an int.
constexpr int64_t kLargestBatch = 32768;
constexpr int64_t kMostElements = std::numeric_limits<int>::max();

// The batched eigh asks for hundreds of kilobytes for each matrix, however small.
constexpr size_t kLargestEighWorkspace = size_t{256} << 20;

// What cuBLAS's manual recommends. With none of ours it would allocate, which a graph cannot hold.
constexpr size_t kBlasWorkspace = size_t{4} << 20;

// Batched routines are made for small matrices. Larger ones take a call each.
int largest_batched_side(ir::Solver solver) {
  switch (solver) {
    case ir::Solver::kEigh:
      return std::numeric_limits<int>::max();
    case ir::Solver::kSvd:
      return 32;  // gesvdjBatched's limit
    case ir::Solver::kQr:
      return 64;  // one thread forms a whole column of Q
    case ir::Solver::kSolve:
    case ir::Solver::kTriangularSolve:
    case ir::Solver::kLu:
    case ir::Solver::kDeterminant:
    case ir::Solver::kCholesky:
      return 256;
  }
  support::unreachable();
}

// Each calls the function for T, and returns if it fails.
#define BRAZE_CALL_FOR_TYPE(prefix, handle, name, complex_name, ...)                              \
  BRAZE_RETURN_IF_ERROR(                                                                          \
      check(for_type<T>(api_.prefix##S##name, api_.prefix##D##name, api_.prefix##C##complex_name, \
                        api_.prefix##Z##complex_name)(api_.handle, __VA_ARGS__),                  \
            #name))
#define BRAZE_SOLVER(name, ...) BRAZE_CALL_FOR_TYPE(cusolverDn, solver, name, name, __VA_ARGS__)
#define BRAZE_BLAS(name, ...) BRAZE_CALL_FOR_TYPE(cublas, blas, name, name, __VA_ARGS__)

template <class T>
class SolverCall : public LibraryCall, private SolverProblem {
 public:
  SolverCall(const SolverProblem& problem, const Solvers& api) : SolverProblem(problem), api_(api) {
    const int64_t largest = std::max(elements, int64_t{n} * right_sides);
    // The kernels that complete a batched QR or SVD are real.
    const bool has_routine =
        solver == ir::Solver::kEigh
            ? api.eigh_batch != nullptr
            : !is_complex(dtype) || (solver != ir::Solver::kQr && solver != ir::Solver::kSvd);
    if (has_routine && std::max(m, n) <= largest_batched_side(solver)) {
      group_ = std::clamp<int64_t>(kMostElements / largest, 1, std::min(batch, kLargestBatch));
    }
  }

  absl::Status prepare(const CallSetup& setup) {
    const auto load = [&](ir::Kernel kernel) {
      return HelperKernel::load(setup.device, std::move(kernel), setup.options);
    };
    if (group_ > 1 && node.op != Op::kEigh && node.op != Op::kSvd) {
      BRAZE_ASSIGN_OR_RETURN(list_strided_, load(codegen::list_strided_kernel()));
    }
    if (group_ > 1 && (node.op == Op::kQr || node.op == Op::kSvd)) {
      BRAZE_ASSIGN_OR_RETURN(vectors_, load(node.op == Op::kQr ? codegen::form_q_kernel(dtype)
                                                               : codegen::pack_svd_kernel(dtype)));
    }
    if (node.op == Op::kTriangularSolve) {
      BRAZE_ASSIGN_OR_RETURN(finish_, load(codegen::check_diagonals_kernel(dtype)));
    } else if (node.op != Op::kQr && node.op != Op::kLu) {
      BRAZE_ASSIGN_OR_RETURN(finish_,
                             load(node.op == Op::kDeterminant ? codegen::determinants_kernel(dtype)
                                                              : codegen::raise_fault_kernel()));
    }
    const std::scoped_lock lock(*api_.mutex);
    BRAZE_RETURN_IF_ERROR(measure_work());
    const bool is_lu = node.op == Op::kSolve || node.op == Op::kDeterminant;
    copy_ = layout_.reserve<T>(group_ * (is_lu || node.op == Op::kSvd ? elements : k));
    if (node.op == Op::kSvd && group_ > 1) {
      full_u_ = layout_.reserve<T>(group_ * m * m);
      v_ = layout_.reserve<T>(group_ * n * n);
    }
    work_ = layout_.reserve<std::byte>(work_bytes_);
    pivots_ = layout_.reserve<int>(group_ * n);
    infos_ = layout_.reserve<int>(group_ + 1);
    tables_ = layout_.reserve<T*>(2 * group_);
    return absl::OkStatus();
  }

  [[nodiscard]] int64_t workspace_bytes() const override { return layout_.bytes(); }

  // The others wait for the device.
  [[nodiscard]] bool can_be_captured() const override {
    return node.op == Op::kSvd ? group_ > 1 : node.op != Op::kEigh || api_.eigh_batch != nullptr;
  }

  [[nodiscard]] absl::Status run(const CallFrame& frame) const override {
    const std::scoped_lock lock(*api_.mutex);
    auto* stream = static_cast<cudaStream_t>(frame.queue.stream());
    BRAZE_RETURN_IF_ERROR(check(api_.cublasSetStream_v2(api_.blas, stream), "cublasSetStream"));
    BRAZE_RETURN_IF_ERROR(
        check(api_.cusolverDnSetStream(api_.solver, stream), "cusolverDnSetStream"));
    for (int64_t first = 0; first < batch; first += group_) {
      const Group group{.frame = frame,
                        .first = first,
                        .count = static_cast<int>(std::min(group_, batch - first)),
                        .a = operand<T>(frame, 0) + first * elements,
                        .results = result<T>(frame),
                        .copy = WorkspaceLayout::at<T>(frame, copy_),
                        .work = WorkspaceLayout::at<T>(frame, work_),
                        .pivots = WorkspaceLayout::at<int>(frame, pivots_),
                        .infos = WorkspaceLayout::at<int>(frame, infos_),
                        .tables = WorkspaceLayout::at<T*>(frame, tables_)};
      BRAZE_RETURN_IF_ERROR(compute(group));
      if (!ir::fault_text(node).empty() && node.op != Op::kTriangularSolve) {
        BRAZE_RETURN_IF_ERROR(for_each_matrix(finish_, group, group.infos, frame.fault(id)));
      }
    }
    return absl::OkStatus();
  }

 private:
  static constexpr cublasFillMode_t kLower = CUBLAS_FILL_MODE_LOWER;
  using Real = PartOf<T>;
  static constexpr cudaDataType kType = for_type<T>(CUDA_R_32F, CUDA_R_64F, CUDA_C_32F, CUDA_C_64F);
  static constexpr cudaDataType kRealType = for_type<Real>(CUDA_R_32F, CUDA_R_64F);

  // The matrices that one library call takes.
  struct Group {
    const CallFrame& frame;
    int64_t first;
    int count;
    const T* a;
    T* results;  // the first, of the whole batch
    T* copy;
    T* work;
    int* pivots;
    int* infos;  // one for each matrix, and one more for statuses that cannot fail
    T** tables;
  };

  absl::Status measure_work() {
    if (node.op == Op::kEigh) {
      BRAZE_RETURN_IF_ERROR(measure_eigh(group_));
      while (group_ > 1 && work_bytes_ > kLargestEighWorkspace) {
        group_ = std::max<int64_t>(
            1, std::min<int64_t>(group_ - 1, group_ * kLargestEighWorkspace / work_bytes_));
        work_bytes_ = 0;
        BRAZE_RETURN_IF_ERROR(measure_eigh(group_));
      }
      return batch % group_ == 0 ? absl::OkStatus() : measure_eigh(batch % group_);
    }
    if (node.op == Op::kTriangularSolve) {
      work_length_ = kBlasWorkspace / sizeof(T);
    } else if (node.op == Op::kCholesky) {
      BRAZE_SOLVER(potrf_bufferSize, kLower, n, nullptr, n, &work_length_);
    } else if (node.op == Op::kSvd && group_ > 1) {
      BRAZE_SOLVER(gesvdjBatched_bufferSize, CUSOLVER_EIG_MODE_VECTOR, m, n, nullptr, m, nullptr,
                   nullptr, m, nullptr, n, &work_length_, api_.jacobi, static_cast<int>(group_));
    } else if (node.op == Op::kSvd) {
      BRAZE_SOLVER(gesvd_bufferSize, m, n, &work_length_);
    } else if (node.op == Op::kQr) {
      int for_q = 0;
      BRAZE_SOLVER(geqrf_bufferSize, m, n, nullptr, m, &work_length_);
      BRAZE_CALL_FOR_TYPE(cusolverDn, solver, orgqr_bufferSize, ungqr_bufferSize, m, k, k, nullptr,
                          m, nullptr, &for_q);
      work_length_ = std::max(work_length_, for_q);
    } else {
      BRAZE_SOLVER(getrf_bufferSize, n, n, nullptr, n, &work_length_);
    }
    work_bytes_ = work_length_ * sizeof(T);
    return absl::OkStatus();
  }

  absl::Status measure_eigh(int64_t count) {
    size_t device = 0;
    size_t host = 0;
    const auto measure = [&](auto function, auto... batch_size) {
      return check(function(api_.solver, api_.defaults, CUSOLVER_EIG_MODE_VECTOR, kLower, n, kType,
                            nullptr, n, kRealType, nullptr, kType, &device, &host, batch_size...),
                   "syev_bufferSize");
    };
    BRAZE_RETURN_IF_ERROR(api_.eigh_batch != nullptr ? measure(api_.measure_eigh_batch, count)
                                                     : measure(api_.cusolverDnXsyevd_bufferSize));
    work_bytes_ = std::max(work_bytes_, device);
    host_work_.resize(std::max(host_work_.size(), host));
    return absl::OkStatus();
  }

  static uint64_t word(const void* address) { return word_of(address); }
  static uint64_t word(T* const* table) { return word_of(static_cast<const void*>(table)); }
  static uint64_t word(int64_t number) { return number; }

  template <class... Arguments>
  static absl::Status for_each_part(const HelperKernel& kernel, const Group& group,
                                    int64_t per_matrix, const Arguments&... arguments) {
    const int64_t threads = group.count * per_matrix;
    return kernel.launch(group.frame.queue, threads, {word(threads), word(arguments)...});
  }
  template <class... Arguments>
  static absl::Status for_each_matrix(const HelperKernel& kernel, const Group& group,
                                      const Arguments&... arguments) {
    return for_each_part(kernel, group, 1, arguments...);
  }

  // Writes the address of each matrix, where they have `size` elements.
  absl::Status list(const Group& group, const T* first, int64_t size, T** table) const {
    return for_each_matrix(list_strided_, group, first, size * int64_t{sizeof(T)}, table);
  }

  // Copies `size` elements for each matrix.
  static absl::Status copy(const Group& group, const T* from, int64_t size, T* to) {
    if (from == to) return absl::OkStatus();
    return group.frame.queue.copy(reinterpret_cast<std::byte*>(to),
                                  reinterpret_cast<const std::byte*>(from),
                                  group.count * size * sizeof(T));
  }

  [[nodiscard]] absl::Status compute(const Group& group) const {
    switch (solver) {
      case ir::Solver::kSolve:
        return solve(group);
      case ir::Solver::kTriangularSolve:
        return solve_triangular(group);
      case ir::Solver::kLu:
        return lu(group);
      case ir::Solver::kDeterminant:
        BRAZE_RETURN_IF_ERROR(factor(group));
        return for_each_matrix(finish_, group, int64_t{n}, group.copy, group.pivots, group.infos,
                               group.results + group.first);
      case ir::Solver::kCholesky:
        return cholesky(group);
      case ir::Solver::kQr:
        return qr(group);
      case ir::Solver::kSvd:
        return svd(group);
      case ir::Solver::kEigh:
        return eigh(group);
    }
    support::unreachable();
  }

  [[nodiscard]] absl::Status factor(const Group& g) const {
    BRAZE_RETURN_IF_ERROR(copy(g, g.a, elements, g.copy));
    if (g.count == 1) {
      BRAZE_SOLVER(getrf, n, n, g.copy, n, g.work, g.pivots, g.infos);
    } else {
      BRAZE_RETURN_IF_ERROR(list(g, g.copy, elements, g.tables));
      BRAZE_BLAS(getrfBatched, n, g.tables, n, g.pivots, g.infos, g.count);
    }
    return absl::OkStatus();
  }

  [[nodiscard]] absl::Status lu(Group g) const {
    g.copy = g.results + g.first * elements;
    g.pivots = result<int>(g.frame, 1) + g.first * n;
    return factor(g);
  }

  [[nodiscard]] absl::Status solve_triangular(const Group& g) const {
    constexpr cublasDiagType_t kDiagonal = CUBLAS_DIAG_NON_UNIT;
    const cublasFillMode_t half = is_row_major ? CUBLAS_FILL_MODE_UPPER : kLower;
    const cublasOperation_t order = is_row_major ? CUBLAS_OP_T : CUBLAS_OP_N;
    const T one{1};
    const int64_t size = int64_t{n} * right_sides;
    T* x = g.results + g.first * size;
    BRAZE_RETURN_IF_ERROR(for_each_part(finish_, g, n, int64_t{n}, g.a, g.frame.fault(id)));
    BRAZE_RETURN_IF_ERROR(copy(g, operand<T>(g.frame, 1) + g.first * size, size, x));
    // Setting the stream, as each run does, takes this back.
    BRAZE_RETURN_IF_ERROR(
        check(api_.cublasSetWorkspace_v2(api_.blas, g.work, work_bytes_), "cublasSetWorkspace"));
    if (g.count > 1) {
      T** sides = g.tables + group_;
      BRAZE_RETURN_IF_ERROR(list(g, g.a, elements, g.tables));
      BRAZE_RETURN_IF_ERROR(list(g, x, size, sides));
      BRAZE_BLAS(trsmBatched, CUBLAS_SIDE_LEFT, half, order, kDiagonal, n, right_sides, &one,
                 g.tables, n, sides, n, g.count);
    } else if (right_sides == 1) {
      BRAZE_BLAS(trsv_v2, half, order, kDiagonal, n, g.a, n, x, 1);
    } else {
      BRAZE_BLAS(trsm_v2, CUBLAS_SIDE_LEFT, half, order, kDiagonal, n, right_sides, &one, g.a, n, x,
                 n);
    }
    return absl::OkStatus();
  }

  [[nodiscard]] absl::Status solve(const Group& g) const {
    BRAZE_RETURN_IF_ERROR(factor(g));
    const int64_t size = int64_t{n} * right_sides;
    T* x = g.results + g.first * size;
    BRAZE_RETURN_IF_ERROR(copy(g, operand<T>(g.frame, 1) + g.first * size, size, x));
    if (g.count == 1) {
      BRAZE_SOLVER(getrs, CUBLAS_OP_N, n, right_sides, g.copy, n, g.pivots, x, n, g.infos + group_);
    } else {
      T** sides = g.tables + group_;
      int host_info = 0;
      BRAZE_RETURN_IF_ERROR(list(g, x, size, sides));
      BRAZE_BLAS(getrsBatched, CUBLAS_OP_N, n, right_sides, g.tables, n, g.pivots, sides, n,
                 &host_info, g.count);
    }
    return absl::OkStatus();
  }

  [[nodiscard]] absl::Status cholesky(const Group& g) const {
    T* l = g.results + g.first * elements;
    BRAZE_RETURN_IF_ERROR(copy(g, g.a, elements, l));
    if (g.count == 1) {
      BRAZE_SOLVER(potrf, kLower, n, l, n, g.work, work_length_, g.infos);
    } else {
      BRAZE_RETURN_IF_ERROR(list(g, l, elements, g.tables));
      BRAZE_SOLVER(potrfBatched, kLower, n, g.tables, n, g.infos, g.count);
    }
    return absl::OkStatus();
  }

  [[nodiscard]] absl::Status qr(const Group& g) const {
    const int64_t size = int64_t{m} * k;
    T* tau = g.copy;
    T* r = g.results + g.first * elements;
    T* q = result<T>(g.frame, 1) + g.first * size;
    BRAZE_RETURN_IF_ERROR(copy(g, g.a, elements, r));
    if (g.count > 1) {
      T** taus = g.tables + group_;
      int host_info = 0;
      BRAZE_RETURN_IF_ERROR(list(g, r, elements, g.tables));
      BRAZE_RETURN_IF_ERROR(list(g, tau, int64_t{k}, taus));
      BRAZE_BLAS(geqrfBatched, m, n, g.tables, m, taus, &host_info, g.count);
      return for_each_part(vectors_, g, k, m, n, k, r, tau, q);
    }
    BRAZE_SOLVER(geqrf, m, n, r, m, tau, g.work, work_length_, g.infos);
    BRAZE_RETURN_IF_ERROR(copy(g, r, size, q));
    BRAZE_CALL_FOR_TYPE(cusolverDn, solver, orgqr, ungqr, m, k, k, q, m, tau, g.work, work_length_,
                        g.infos);
    return absl::OkStatus();
  }

  [[nodiscard]] absl::Status svd(const Group& g) const {
    T* u = g.results + g.first * elements;
    T* vt = result<T>(g.frame, 1) + g.first * n * n;
    Real* s = result<Real>(g.frame, 2) + g.first * n;
    BRAZE_RETURN_IF_ERROR(copy(g, g.a, elements, g.copy));
    if (group_ == 1) {
      BRAZE_SOLVER(gesvd, 'S', 'S', m, n, g.copy, m, s, u, m, vt, n, g.work, work_length_, nullptr,
                   g.infos);
      return absl::OkStatus();
    }
    T* full_u = WorkspaceLayout::at<T>(g.frame, full_u_);
    T* v = WorkspaceLayout::at<T>(g.frame, v_);
    BRAZE_SOLVER(gesvdjBatched, CUSOLVER_EIG_MODE_VECTOR, m, n, g.copy, m, s, full_u, m, v, n,
                 g.work, work_length_, g.infos, api_.jacobi, g.count);
    return for_each_part(vectors_, g, elements, m, n, full_u, v, u, vt);
  }

  [[nodiscard]] absl::Status eigh(const Group& g) const {
    T* vectors = g.results + g.first * elements;
    Real* values = result<Real>(g.frame, 1) + g.first * n;
    BRAZE_RETURN_IF_ERROR(copy(g, g.a, elements, vectors));
    const auto call = [&](auto function, auto... batch_size) {
      return check(function(api_.solver, api_.defaults, CUSOLVER_EIG_MODE_VECTOR, kLower, n, kType,
                            vectors, n, kRealType, values, kType, g.work, work_bytes_,
                            host_work_.data(), host_work_.size(), g.infos, batch_size...),
                   "syev");
    };
    return api_.eigh_batch != nullptr ? call(api_.eigh_batch, g.count)
                                      : call(api_.cusolverDnXsyevd);
  }

  Solvers api_;
  int64_t group_ = 1;  // the most matrices in one library call
  HelperKernel list_strided_;
  HelperKernel vectors_;  // completes a batched QR or SVD
  HelperKernel finish_;
  int work_length_ = 0;
  size_t work_bytes_ = 0;
  mutable std::vector<std::byte> host_work_;

  WorkspaceLayout layout_;
  int64_t copy_ = 0;
  int64_t full_u_ = 0;
  int64_t v_ = 0;
  int64_t work_ = 0;
  int64_t pivots_ = 0;
  int64_t infos_ = 0;
  int64_t tables_ = 0;
};

template <class T>
PreparedCall prepare_for_type(const SolverProblem& problem, const CallSetup& setup) {
  BRAZE_ASSIGN_OR_RETURN(const Solvers api, open_solvers(setup.device.id().ordinal));
  auto call = std::make_unique<SolverCall<T>>(problem, api);
  BRAZE_RETURN_IF_ERROR(call->prepare(setup));
  return call;
}

}  // namespace

PreparedCall prepare_solver(const CallSetup& setup) {
  const SolverProblem problem(setup.plan, setup.step);
  if (problem.dtype == ir::DType::kC64) return prepare_for_type<cuComplex>(problem, setup);
  if (problem.dtype == ir::DType::kC128) return prepare_for_type<cuDoubleComplex>(problem, setup);
  return problem.dtype == ir::DType::kF64 ? prepare_for_type<double>(problem, setup)
                                          : prepare_for_type<float>(problem, setup);
}

}  // namespace braze::runtime::cuda
