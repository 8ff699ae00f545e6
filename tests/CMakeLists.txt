find_package(GTest REQUIRED)

# Tests spend their time in the library and in generated kernels, so optimising them only slows
# the build.
add_compile_options(-O0)

braze_glob(files support/*.cc)
braze_sources(sources ${files})
add_library(braze_test_support STATIC ${sources})
target_link_libraries(braze_test_support PUBLIC braze braze_internal GTest::gmock_main)

# Only system headers are precompiled: they never change, and their paths are the same in every
# checkout, which lets ccache share the result.
target_precompile_headers(braze_test_support PRIVATE
  <gmock/gmock.h> <gtest/gtest.h>
  <absl/container/flat_hash_map.h> <absl/status/statusor.h> <absl/strings/str_cat.h>
  <absl/strings/str_format.h>
  <algorithm> <cmath> <filesystem> <functional> <random> <span> <thread>)

# The reference and the simulator loop over every element of every test.
list(FILTER sources INCLUDE REGEX "support[/_](reference|simulator)")
set_source_files_properties(${sources} PROPERTIES COMPILE_OPTIONS -O1 SKIP_PRECOMPILE_HEADERS ON)

# Each folder is one binary: ir/ is ir_test.
file(GLOB_RECURSE test_sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} *_test.cc)
list(TRANSFORM test_sources REPLACE "/.*" "" OUTPUT_VARIABLE folders)
list(REMOVE_DUPLICATES folders)
if(NOT mpi_library)
  list(REMOVE_ITEM folders distributed)
endif()
foreach(folder IN LISTS folders)
  braze_glob(files ${folder}/*.cc)
  braze_sources(sources ${files})
  add_executable(${folder}_test ${sources})
  target_link_libraries(${folder}_test PRIVATE braze_test_support)
  target_precompile_headers(${folder}_test REUSE_FROM braze_test_support)
  add_test(NAME ${folder}_test COMMAND ${folder}_test)
  set_tests_properties(${folder}_test PROPERTIES
    ENVIRONMENT BRAZE_CACHE_DIR=${PROJECT_BINARY_DIR}/kernel-cache)
endforeach()

target_link_libraries(bench_test PRIVATE braze_bench)
add_dependencies(bench_test braze_command)

# Tests find these beside bin/, here and in a bundle.
file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/fixtures ${PROJECT_BINARY_DIR}/fixtures SYMBOLIC)
add_executable(save_programs fixtures/save_programs.cc)
target_link_libraries(save_programs PRIVATE braze braze_internal)
# A saved program records the paths of its sources, and a fixture should not depend on the checkout's.
target_compile_options(save_programs PRIVATE
  -fmacro-prefix-map=${PROJECT_SOURCE_DIR}/= -fmacro-prefix-map=../=)

# numpy/compare.py runs this one.
add_executable(numpy_cases numpy/cases.cc numpy/edge_cases.cc numpy/signal_cases.cc)
target_include_directories(numpy_cases PRIVATE ${PROJECT_SOURCE_DIR})
target_link_libraries(numpy_cases PRIVATE braze)

# scripts/fuzz builds these with Clang. The target gives the linter their compile commands.
file(GLOB fuzzer_sources CONFIGURE_DEPENDS fuzz/*.cc)
add_library(braze_fuzzers OBJECT EXCLUDE_FROM_ALL ${fuzzer_sources})
target_link_libraries(braze_fuzzers PRIVATE braze_internal)

target_link_libraries(frontend_test PRIVATE nlohmann_json::nlohmann_json)
target_link_libraries(tools_test PRIVATE nlohmann_json::nlohmann_json)
add_dependencies(tools_test braze_command projection_example transformer_example)
target_compile_definitions(braze_test_support PUBLIC BRAZE_DOCS="${PROJECT_SOURCE_DIR}/docs")
if(CUDAToolkit_FOUND)
  add_library(nvtx_recorder MODULE runtime/debug/nvtx_recorder.c)
  target_link_libraries(nvtx_recorder PRIVATE braze_cuda_headers)
  set_target_properties(nvtx_recorder PROPERTIES
    LIBRARY_OUTPUT_DIRECTORY ${CMAKE_RUNTIME_OUTPUT_DIRECTORY})
  add_library(stand_ins MODULE stand_ins/driver.cc stand_ins/stubs.cc)
  target_link_libraries(stand_ins PRIVATE braze_cuda_headers braze_internal)
  set_target_properties(stand_ins PROPERTIES
    LIBRARY_OUTPUT_DIRECTORY ${CMAKE_RUNTIME_OUTPUT_DIRECTORY})
  add_dependencies(runtime_test nvtx_recorder stand_ins braze_command)
endif()

# Only these link to MPI. The library loads it on first use.
if(mpi_library)
  add_executable(own_mpi package/own_mpi.cc)
  target_link_libraries(own_mpi PRIVATE braze braze_mpi)
  add_dependencies(distributed_test own_mpi fluid_example llama_example train_gpt2_example)
  find_path(nccl_headers nccl.h HINTS ${CUDAToolkit_INCLUDE_DIRS} NO_CACHE)
endif()
if(CUDAToolkit_FOUND AND nccl_headers)
  add_library(stand_in_nccl MODULE stand_ins/nccl.cc)
  target_link_libraries(stand_in_nccl PRIVATE braze_cuda_headers braze_internal braze_mpi)
  set_target_properties(stand_in_nccl PROPERTIES
    LIBRARY_OUTPUT_DIRECTORY ${CMAKE_RUNTIME_OUTPUT_DIRECTORY})
  target_compile_definitions(distributed_test PRIVATE BRAZE_WITH_NCCL)
  add_dependencies(distributed_test stand_in_nccl stand_ins)
endif()

add_executable(soak soak/soak.cc)
target_link_libraries(soak PRIVATE braze braze_internal)

# The code in these pages runs with the examples.
set(pages README.md docs/tutorial.md docs/loops.md docs/gradients.md docs/programs.md
  docs/embedding.md docs/signals.md docs/distributed.md docs/devices.md docs/translating.md)
list(TRANSFORM pages PREPEND ${PROJECT_SOURCE_DIR}/)
add_custom_command(OUTPUT docs.cc
  COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/docs/extract docs.cc ${pages}
  DEPENDS docs/extract ${pages})
add_executable(docs_example docs.cc)
target_link_libraries(docs_example PRIVATE braze)

# package/check builds this one. The target gives the linter its compile command.
add_library(braze_package_users OBJECT EXCLUDE_FROM_ALL package/beside_llvm.cc)
target_link_libraries(braze_package_users PRIVATE braze)
