file(GLOB sources CONFIGURE_DEPENDS *.cc)
add_executable(braze_command ${sources})
target_compile_definitions(braze_command PRIVATE BRAZE_VERSION="${PROJECT_VERSION}")
target_link_libraries(braze_command PRIVATE
  braze braze_bench braze_internal absl::flags absl::flags_parse)
set_target_properties(braze_command PROPERTIES OUTPUT_NAME braze)
