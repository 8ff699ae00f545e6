// cuSOLVER, and cuBLAS for triangular systems and its batched LU and QR, loaded on first use.
#pragma once

#include <cublas_v2.h>
#include <cusolverDn.h>

#include <mutex>

#include "runtime/cuda/libraries/support.h"

namespace braze::runtime::cuda {

#define BRAZE_FOUR_TYPES(X, prefix, name) \
  X(prefix##S##name) X(prefix##D##name) X(prefix##C##name) X(prefix##Z##name)
#define BRAZE_FORMING_Q(X, suffix) \
  X(cusolverDnSorgqr##suffix)      \
  X(cusolverDnDorgqr##suffix) X(cusolverDnCungqr##suffix) X(cusolverDnZungqr##suffix)

#define BRAZE_CUBLAS_FUNCTIONS(X)           \
  X(cublasCreate_v2)                        \
  X(cublasSetStream_v2)                     \
  X(cublasSetWorkspace_v2)                  \
  BRAZE_FOUR_TYPES(X, cublas, trsm_v2)      \
  BRAZE_FOUR_TYPES(X, cublas, trsv_v2)      \
  BRAZE_FOUR_TYPES(X, cublas, trsmBatched)  \
  BRAZE_FOUR_TYPES(X, cublas, geqrfBatched) \
  BRAZE_FOUR_TYPES(X, cublas, getrfBatched) \
  BRAZE_FOUR_TYPES(X, cublas, getrsBatched)

#define BRAZE_CUSOLVER_FUNCTIONS(X)                         \
  X(cusolverDnCreate)                                       \
  X(cusolverDnCreateGesvdjInfo)                             \
  X(cusolverDnCreateParams)                                 \
  X(cusolverDnSetStream)                                    \
  X(cusolverDnXsyevd)                                       \
  X(cusolverDnXsyevd_bufferSize)                            \
  BRAZE_FOUR_TYPES(X, cusolverDn, geqrf)                    \
  BRAZE_FOUR_TYPES(X, cusolverDn, geqrf_bufferSize)         \
  BRAZE_FOUR_TYPES(X, cusolverDn, gesvd)                    \
  BRAZE_FOUR_TYPES(X, cusolverDn, gesvd_bufferSize)         \
  BRAZE_FOUR_TYPES(X, cusolverDn, gesvdjBatched)            \
  BRAZE_FOUR_TYPES(X, cusolverDn, gesvdjBatched_bufferSize) \
  BRAZE_FOUR_TYPES(X, cusolverDn, getrf)                    \
  BRAZE_FOUR_TYPES(X, cusolverDn, getrf_bufferSize)         \
  BRAZE_FOUR_TYPES(X, cusolverDn, getrs)                    \
  BRAZE_FORMING_Q(X, )                                      \
  BRAZE_FORMING_Q(X, _bufferSize)                           \
  BRAZE_FOUR_TYPES(X, cusolverDn, potrf)                    \
  BRAZE_FOUR_TYPES(X, cusolverDn, potrf_bufferSize)         \
  BRAZE_FOUR_TYPES(X, cusolverDn, potrfBatched)

// One GPU's handles, with the functions that take them.
struct Solvers {
  BRAZE_CUBLAS_FUNCTIONS(BRAZE_DECLARE_FUNCTION)    // NOLINT(readability-identifier-naming)
  BRAZE_CUSOLVER_FUNCTIONS(BRAZE_DECLARE_FUNCTION)  // NOLINT(readability-identifier-naming)

  // cusolverDnXsyevBatched and its size query, which are null before CUDA 12.6.2.
  cusolverStatus_t (*eigh_batch)(cusolverDnHandle_t, cusolverDnParams_t, cusolverEigMode_t,
                                 cublasFillMode_t, int64_t n, cudaDataType, void* a, int64_t lda,
                                 cudaDataType, void* w, cudaDataType, void* device_work, size_t,
                                 void* host_work, size_t, int* infos, int64_t count);
  cusolverStatus_t (*measure_eigh_batch)(cusolverDnHandle_t, cusolverDnParams_t, cusolverEigMode_t,
                                         cublasFillMode_t, int64_t n, cudaDataType, const void* a,
                                         int64_t lda, cudaDataType, const void* w, cudaDataType,
                                         size_t* device_bytes, size_t* host_bytes, int64_t count);

  cublasHandle_t blas;
  cusolverDnHandle_t solver;
  cusolverDnParams_t defaults;
  gesvdjInfo_t jacobi;  // the defaults: sorted values, to machine accuracy
  std::mutex* mutex;    // one thread may be preparing a call while another runs one
};

absl::StatusOr<Solvers> open_solvers(int gpu);

absl::Status check(cublasStatus_t status, const char* function);
absl::Status check(cusolverStatus_t status, const char* function);

}  // namespace braze::runtime::cuda
