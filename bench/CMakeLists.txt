file(GLOB files CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR} *.cc programs/*.cc)
braze_sources(sources ${files})
add_library(braze_bench STATIC ${sources})
target_include_directories(braze_bench PUBLIC ${PROJECT_SOURCE_DIR})
target_link_libraries(braze_bench
  PUBLIC braze
  PRIVATE absl::str_format absl::strings nlohmann_json::nlohmann_json TBB::tbb)

if(PROJECT_IS_TOP_LEVEL)
  add_executable(gpt2_bench gpt2/main.cc)
  target_link_libraries(gpt2_bench PRIVATE braze_bench)
  file(GLOB twins CONFIGURE_DEPENDS twins/*.cc)
  add_executable(twins_bench ${twins})
  target_link_libraries(twins_bench PRIVATE braze_bench)
  file(GLOB neighbours CONFIGURE_DEPENDS neighbours/*.cc)
  add_executable(neighbours_bench ${neighbours})
  target_link_libraries(neighbours_bench PRIVATE braze_bench absl::str_format TBB::tbb)
  add_subdirectory(library)
endif()
