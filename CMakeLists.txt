cmake_minimum_required(VERSION 3.25)
project(braze VERSION 0.2.0 LANGUAGES C CXX
  DESCRIPTION "Lazy C++ tensor expressions that run as fused GPU and CPU kernels")

option(BRAZE_CUDA "Build the CUDA back end if the CUDA toolkit is found" ON)
option(BRAZE_CUDNN "Use cuDNN for attention and convolution if its headers are found" ON)
option(BRAZE_OPENCL "Build the OpenCL back end if its headers are found" ON)
option(BRAZE_MPI "Support several ranks if MPI's headers are found" ON)
option(BRAZE_UNITY "Compile each folder as one unit, which is several times faster" ON)
option(BRAZE_WERROR "Treat warnings as errors" OFF)
set(BRAZE_SANITIZE "" CACHE STRING "Sanitizers, such as address,undefined, for the library and the command")

# Inside another project, the build type and BUILD_TESTING are that project's, and stay as they are.
if(PROJECT_IS_TOP_LEVEL)
  option(BUILD_TESTING "Build the tests" ON)
  if(NOT CMAKE_BUILD_TYPE)
    set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
  endif()
else()
  set(BUILD_TESTING OFF)
  add_compile_options("$<$<CONFIG:>:-O2;-DNDEBUG>")
endif()
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_LINK_DEPENDS_NO_SHARED ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)

include(GNUInstallDirs)
include(cmake/dependencies.cmake)
include(cmake/sources.cmake)

# Constant folding must give the bits that the kernels give, so nothing is contracted into an FMA.
add_compile_options(-Wall -Wextra -Wno-missing-field-initializers -ffp-contract=off)
# GCC 12 raises these falsely, inside absl::InlinedVector, std::string and LLVM's operator new.
set(gcc_options -Wno-maybe-uninitialized -Wno-restrict -Wno-mismatched-new-delete)
if(NOT BRAZE_WERROR)  # and these too above -O1, where they come and go with its inlining
  list(APPEND gcc_options -Wno-uninitialized -Wno-array-bounds -Wno-stringop-overflow)
endif()
# It would otherwise spend a sixth of its time collecting garbage. No unit needs 2 GB even so.
list(APPEND gcc_options --param=ggc-min-heapsize=1048576)
add_compile_options("$<$<COMPILE_LANG_AND_ID:CXX,GNU>:${gcc_options}>")
add_link_options(-fuse-ld=lld LINKER:--gc-sections LINKER:--as-needed)
if(BRAZE_WERROR)
  add_compile_options(-Werror)
else()
  add_link_options(LINKER:--allow-shlib-undefined)
endif()

# Tests, examples and the benchmark are not instrumented, so ccache has them from a plain build.
if(BRAZE_SANITIZE)
  set(sanitizer_options -O0 -g1 -fsanitize=${BRAZE_SANITIZE} -fno-sanitize-recover=all)
  add_link_options(-fsanitize=${BRAZE_SANITIZE})
endif()

add_library(braze SHARED)
add_library(braze::braze ALIAS braze)
target_compile_features(braze PUBLIC cxx_std_20)
target_include_directories(braze PUBLIC
  $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/frontend/include>
  $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
target_link_options(braze PRIVATE
  LINKER:--version-script=${PROJECT_SOURCE_DIR}/cmake/exports.map
  LINKER:--exclude-libs,ALL
  LINKER:-Bsymbolic-functions
  LINKER:-z,nodelete  # its threads outlive a dlclose
  LINKER:--wrap=__cxa_atexit  # see support/static_destructors.cc
  # See support/fork_gate.cc.
  LINKER:--wrap=__cxa_guard_acquire,--wrap=__cxa_guard_release,--wrap=__cxa_guard_abort
  # See frontend/device/host_memory.cc.
  LINKER:--wrap=_Znwm,--wrap=_Znam,--wrap=_ZnwmSt11align_val_t)
set_target_properties(braze PROPERTIES
  VERSION ${PROJECT_VERSION}
  SOVERSION 1  # raised whenever programs have to be compiled again
  LINKER_LANGUAGE CXX
  LINK_DEPENDS ${PROJECT_SOURCE_DIR}/cmake/exports.map
  # The CUDA libraries are loaded on first use, and dlopen searches the caller's run path.
  BUILD_RPATH "${CUDAToolkit_LIBRARY_DIR}"
  INSTALL_RPATH "${CUDAToolkit_LIBRARY_DIR}")

# What any code needs to include the library's internal headers.
add_library(braze_internal INTERFACE)
target_include_directories(braze_internal INTERFACE
  ${PROJECT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/frontend/include)
target_link_libraries(braze_internal INTERFACE ${BRAZE_ABSEIL_LIBRARIES})
if(CUDAToolkit_FOUND)
  target_compile_definitions(braze_internal INTERFACE BRAZE_WITH_CUDA)
endif()

# A switch on an enum lists every member, so that the compiler finds those that a new one needs.
set(layer_options -Wswitch-enum ${sanitizer_options}
  -fno-semantic-interposition -fno-plt -fvisibility-inlines-hidden -ffunction-sections -fdata-sections)

# Parsing these is half of the library's build. They are the system's, so ccache can share the result.
file(CONFIGURE OUTPUT empty.cc CONTENT "")
add_library(braze_precompiled OBJECT ${PROJECT_BINARY_DIR}/empty.cc)
set_target_properties(braze_precompiled PROPERTIES POSITION_INDEPENDENT_CODE ON)
target_link_libraries(braze_precompiled PRIVATE braze_internal)
target_compile_options(braze_precompiled PRIVATE ${layer_options})
target_precompile_headers(braze_precompiled PRIVATE
  <absl/container/flat_hash_map.h> <absl/container/flat_hash_set.h>
  <absl/container/inlined_vector.h> <absl/functional/function_ref.h> <absl/status/statusor.h>
  <absl/strings/str_cat.h> <absl/strings/str_format.h> <absl/strings/str_join.h>
  <algorithm> <cmath> <filesystem> <functional> <map> <mutex> <numeric> <set> <span>)

# Optimising is most of the build's time, so only what each evaluation runs gets all of it. Planning
# gains nothing from -O3. The cold code runs once for a kernel, a report or a file, or mostly
# calls a compiler, a library or other operations.
set(planning_code "ir|passes|codegen|runtime.cuda.libraries|frontend.(files|custom)")
set(cold_code "ir.text|passes.route.cuda|codegen.(llvm|c[^a-z]|cpu|nvptx|cuda|opencl|kernels)")
string(APPEND cold_code "|runtime.(debug|cuda.compilers)|frontend.(complex|distributed|inspect|json|transforms)")

# Compiles the folder `layer` into the shared library. Further arguments are its dependencies.
function(braze_add_layer layer)
  braze_glob(files ${layer}/*.cc)
  list(FILTER files EXCLUDE REGEX "/without_toolkit")
  if(layer STREQUAL runtime AND NOT CUDAToolkit_FOUND)
    list(FILTER files EXCLUDE REGEX "^runtime/cuda/")
    list(APPEND files runtime/cuda/backend.cc runtime/cuda/without_toolkit.cc)
  endif()
  if(layer STREQUAL runtime AND NOT opencl_headers)
    list(FILTER files EXCLUDE REGEX "^runtime/opencl/")
    list(APPEND files runtime/opencl/backend.cc runtime/opencl/without_toolkit.cc)
  endif()
  if(layer STREQUAL runtime AND NOT mpi_library)
    list(REMOVE_ITEM files runtime/distributed/mpi.cc)
    list(APPEND files runtime/distributed/without_toolkit.cc)
  endif()
  braze_sources(sources ${files})
  braze_limit_optimisation(2 "${planning_code}" ${sources})
  braze_limit_optimisation(1 "${cold_code}" ${sources})
  add_library(braze_${layer} OBJECT ${sources})
  set_target_properties(braze_${layer} PROPERTIES POSITION_INDEPENDENT_CODE ON)
  target_compile_options(braze_${layer} PRIVATE ${layer_options})
  target_precompile_headers(braze_${layer} REUSE_FROM braze_precompiled)
  target_link_libraries(braze_${layer} PRIVATE braze_internal ${ARGN})
  target_link_libraries(braze PRIVATE braze_${layer})
endfunction()

braze_add_layer(support PkgConfig::xxhash ${CMAKE_DL_LIBS})
braze_add_layer(ir)
braze_add_layer(passes)
braze_add_layer(codegen braze_llvm PkgConfig::sleef)
braze_add_layer(runtime braze_llvm braze_cuda_headers braze_opencl_headers braze_mpi_headers
  PkgConfig::sleef PkgConfig::xxhash BLAS::BLAS LAPACK::LAPACK ${CMAKE_DL_LIBS})
braze_add_layer(frontend PkgConfig::xxhash PkgConfig::zip nlohmann_json::nlohmann_json)

if(PROJECT_IS_TOP_LEVEL)
  add_subdirectory(bench)
  add_subdirectory(tools)
  add_subdirectory(examples)
else()
  # Another project builds the command only if it asks for the target braze_command.
  add_subdirectory(bench EXCLUDE_FROM_ALL)
  add_subdirectory(tools EXCLUDE_FROM_ALL)
endif()
if(CUDAToolkit_FOUND AND CUDAToolkit_NVCC_EXECUTABLE AND BUILD_TESTING)
  add_subdirectory(examples/cuda)
endif()
include(cmake/install.cmake)

if(BUILD_TESTING)
  enable_testing()
  add_subdirectory(tests)
endif()
