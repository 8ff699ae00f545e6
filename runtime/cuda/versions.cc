// Which of NVIDIA's libraries this process finds. None of this needs a GPU but the driver's entry.
#include <cublasLt.h>

#include <cusolverDn.h>

#include <nvrtc.h>

#if __has_include(<cufft.h>) && !defined(BRAZE_WITHOUT_CUFFT)
#include <cufft.h>
#endif

#include "absl/strings/str_cat.h"
#include "runtime/cuda/driver.h"
#include "runtime/cuda/libraries/cudnn_headers.h"
#include "runtime/cuda/libraries/nccl.h"
#include "runtime/cuda/toolkit.h"
#include "support/shared_library.h"
#include "support/status.h"

namespace braze::runtime::cuda {
namespace {

using Version = absl::StatusOr<std::string>;

Version driver_version() {
  BRAZE_RETURN_IF_ERROR(load_driver().status());
  int version = 0;
  BRAZE_RETURN_IF_ERROR(BRAZE_CU(cuDriverGetVersion, &version));
  return absl::StrCat("for CUDA ", version / 1000, ".", version % 1000 / 10);
}

// For a function that gives the major and the minor number. All of these return 0 on success.
template <class Result, class Number>
Version ask(const support::SharedLibrary& library, Result (*get)(Number*, Number*)) {
  BRAZE_RETURN_IF_ERROR(library.status());
  Number major = 0;
  Number minor = 0;
  if (get(&major, &minor) != 0) return absl::UnavailableError("it does not tell its version");
  return absl::StrCat(major, ".", minor);
}

// For a function that gives one property at a time.
template <class Result>
Version ask(const support::SharedLibrary& library, Result (*get)(libraryPropertyType, int*)) {
  BRAZE_RETURN_IF_ERROR(library.status());
  std::string text;
  for (const libraryPropertyType part : {MAJOR_VERSION, MINOR_VERSION, PATCH_LEVEL}) {
    int number = 0;
    if (get(part, &number) != 0) return absl::UnavailableError("it does not tell its version");
    absl::StrAppend(&text, text.empty() ? "" : ".", number);
  }
  return text;
}

Version cudnn_version() {
#ifdef BRAZE_WITH_CUDNN
  support::SharedLibrary library(absl::StrCat("libcudnn.so.", CUDNN_MAJOR));
  return ask(library, BRAZE_SYMBOL(library, cudnnGetProperty));
#else
  return absl::UnavailableError("this copy of Braze was built without cuDNN 9's headers");
#endif
}

Version cufft_version() {
#ifdef CUFFT_VER_MAJOR
  support::SharedLibrary library(absl::StrCat("libcufft.so.", CUFFT_VER_MAJOR));
  return ask(library, BRAZE_SYMBOL(library, cufftGetProperty));
#else
  return absl::UnavailableError("this copy of Braze was built without cuFFT's headers");
#endif
}

}  // namespace

std::vector<LibraryVersion> library_versions() {
  support::SharedLibrary nvrtc(absl::StrCat("libnvrtc.so.", CUDA_VERSION / 1000));

  support::SharedLibrary blas(absl::StrCat("libcublasLt.so.", CUBLAS_VER_MAJOR));
  // cuSOLVER needs this, and does not search our run path for it.
  const support::SharedLibrary full_blas(absl::StrCat("libcublas.so.", CUBLAS_VER_MAJOR));
  support::SharedLibrary solver(absl::StrCat("libcusolver.so.", CUSOLVER_VER_MAJOR));
  return {{"built for", absl::StrCat("CUDA ", CUDA_VERSION / 1000, ".", CUDA_VERSION % 1000 / 10)},
          {"NVIDIA driver", driver_version()},
          {"NVRTC", ask(nvrtc, BRAZE_SYMBOL(nvrtc, nvrtcVersion))},
          {"nvJitLink", linker_version()},
          {"cuBLASLt", ask(blas, BRAZE_SYMBOL(blas, cublasLtGetProperty))},
          {"cuSOLVER", ask(solver, BRAZE_SYMBOL(solver, cusolverGetProperty))},
          {"cuFFT", cufft_version()},
          {"cuDNN", cudnn_version()},
          {"NCCL", nccl_version()}};
}

}  // namespace braze::runtime::cuda
