#include "runtime/cuda/libraries/cusolver.h"

#include "absl/strings/str_cat.h"

namespace braze::runtime::cuda {
namespace {

absl::Status failure(const char* library, const char* function, int status, bool out_of_memory) {
  return {out_of_memory ? absl::StatusCode::kResourceExhausted : absl::StatusCode::kInternal,
          absl::StrCat(library, "'s ", function, " failed with status ", status)};
}

absl::Status load(Solvers& functions) {
  {
    support::SharedLibrary library(absl::StrCat("libcublas.so.", CUBLAS_VER_MAJOR));
    BRAZE_CUBLAS_FUNCTIONS(BRAZE_LOAD_FUNCTION)
    BRAZE_RETURN_IF_ERROR(library.status());
  }
  support::SharedLibrary library(absl::StrCat("libcusolver.so.", CUSOLVER_VER_MAJOR));
  BRAZE_CUSOLVER_FUNCTIONS(BRAZE_LOAD_FUNCTION)
  using EighBatch = std::remove_pointer_t<decltype(functions.eigh_batch)>;
  using MeasureEighBatch = std::remove_pointer_t<decltype(functions.measure_eigh_batch)>;
#if CUSOLVER_VER_MAJOR >= 12
  static_assert(std::is_same_v<EighBatch, decltype(cusolverDnXsyevBatched)> &&
                std::is_same_v<MeasureEighBatch, decltype(cusolverDnXsyevBatched_bufferSize)>);
#endif
  functions.eigh_batch = library.find_optional<EighBatch>("cusolverDnXsyevBatched");
  functions.measure_eigh_batch =
      library.find_optional<MeasureEighBatch>("cusolverDnXsyevBatched_bufferSize");
  return library.status();
}

absl::Status create(Solvers* solvers) {
  BRAZE_RETURN_IF_ERROR(load(*solvers));
  BRAZE_RETURN_IF_ERROR(check(solvers->cublasCreate_v2(&solvers->blas), "cublasCreate"));
  BRAZE_RETURN_IF_ERROR(check(solvers->cusolverDnCreate(&solvers->solver), "cusolverDnCreate"));
  BRAZE_RETURN_IF_ERROR(
      check(solvers->cusolverDnCreateParams(&solvers->defaults), "cusolverDnCreateParams"));
  BRAZE_RETURN_IF_ERROR(
      check(solvers->cusolverDnCreateGesvdjInfo(&solvers->jacobi), "cusolverDnCreateGesvdjInfo"));
  solvers->mutex = new std::mutex;
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<Solvers> open_solvers(int gpu) {
  static auto* const kSolvers = new PerGpu<Solvers>;
  return kSolvers->get(gpu, create);
}

absl::Status check(cublasStatus_t status, const char* function) {
  if (status == CUBLAS_STATUS_SUCCESS) return absl::OkStatus();
  return failure("cuBLAS", function, status, status == CUBLAS_STATUS_ALLOC_FAILED);
}

absl::Status check(cusolverStatus_t status, const char* function) {
  if (status == CUSOLVER_STATUS_SUCCESS) return absl::OkStatus();
  return failure("cuSOLVER", function, status, status == CUSOLVER_STATUS_ALLOC_FAILED);
}

}  // namespace braze::runtime::cuda
