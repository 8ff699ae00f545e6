find_package(PkgConfig REQUIRED)
pkg_check_modules(sleef REQUIRED IMPORTED_TARGET sleef)
pkg_check_modules(xxhash REQUIRED IMPORTED_TARGET libxxhash)
pkg_check_modules(zip REQUIRED IMPORTED_TARGET libzip)
find_package(TBB REQUIRED)
find_package(BLAS REQUIRED)
find_package(LAPACK REQUIRED)
find_package(nlohmann_json REQUIRED)

find_package(absl REQUIRED)
set(BRAZE_ABSEIL_LIBRARIES
  absl::btree absl::cleanup absl::cord absl::flat_hash_map absl::flat_hash_set absl::hash absl::inlined_vector
  absl::int128 absl::node_hash_map absl::span absl::status absl::statusor absl::str_format
  absl::strings absl::synchronization absl::time)

# LLVM is linked statically and hidden, so that it cannot clash with another copy in the process.
find_package(LLVM 19.1 REQUIRED CONFIG HINTS /usr/lib/llvm-19)
llvm_map_components_to_libnames(llvm_libraries orcjit native NVPTX passes irreader linker ipo)
add_library(braze_llvm INTERFACE)
target_include_directories(braze_llvm SYSTEM INTERFACE ${LLVM_INCLUDE_DIRS})
target_link_libraries(braze_llvm INTERFACE ${llvm_libraries})

# Only the headers: a CUDA build has to start on a machine that has no CUDA libraries.
add_library(braze_cuda_headers INTERFACE)
if(BRAZE_CUDA)
  find_package(CUDAToolkit QUIET)
endif()
if(CUDAToolkit_FOUND AND CUDAToolkit_VERSION VERSION_LESS 12.0)
  message(WARNING "Braze needs CUDA 12.0 or later, and found ${CUDAToolkit_VERSION}. "
    "To use another toolkit, set CUDAToolkit_ROOT in a new build folder.")
  set(CUDAToolkit_FOUND OFF)
endif()
# Distributions split the toolkit into packages.
foreach(header cuda.h nvrtc.h nvJitLink.h cublasLt.h cusolverDn.h nvtx3/nvToolsExt.h)
  unset(folder)
  find_path(folder ${header} HINTS ${CUDAToolkit_INCLUDE_DIRS} NO_CACHE)
  if(CUDAToolkit_FOUND AND NOT folder)
    message(WARNING "Braze needs ${header}, which the CUDA toolkit that it found lacks.")
    set(CUDAToolkit_FOUND OFF)
  endif()
endforeach()
if(CUDAToolkit_FOUND)
  if(NOT BRAZE_CUDNN)
    target_compile_definitions(braze_cuda_headers INTERFACE BRAZE_WITHOUT_CUDNN)
  endif()
  target_include_directories(braze_cuda_headers SYSTEM INTERFACE ${CUDAToolkit_INCLUDE_DIRS})
  cmake_path(GET CUDAToolkit_BIN_DIR PARENT_PATH cuda_home)
  target_compile_definitions(braze_cuda_headers INTERFACE BRAZE_CUDA_HOME="${cuda_home}")
  message(STATUS "Braze: building for the CPU and for CUDA ${CUDAToolkit_VERSION}")
else()
  set(CUDAToolkit_LIBRARY_DIR "")
  message(STATUS "Braze: building for the CPU only")
endif()

# Likewise only the headers. The CUDA toolkit has a copy, which may lack the vendors' extensions.
add_library(braze_opencl_headers INTERFACE)
if(BRAZE_OPENCL)
  find_path(opencl_headers CL/cl_ext.h NO_CACHE)
endif()
if(opencl_headers)
  target_include_directories(braze_opencl_headers SYSTEM INTERFACE ${opencl_headers})
  message(STATUS "Braze: building for OpenCL too")
endif()
