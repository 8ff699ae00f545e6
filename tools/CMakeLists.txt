# The page of `braze inspect --html` is built into the command.
foreach(part html css js)
  file(READ page/page.${part} page_${part})
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS page/page.${part})
endforeach()
configure_file(page/parts.h.in page_parts.h @ONLY)

braze_glob(files *.cc)
braze_sources(sources ${files})
add_executable(braze_command ${sources})
target_include_directories(braze_command SYSTEM PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
target_compile_definitions(braze_command PRIVATE BRAZE_VERSION="${PROJECT_VERSION}"
  BRAZE_LLVM_VERSION="${LLVM_PACKAGE_VERSION}" BRAZE_SLEEF_VERSION="${sleef_VERSION}")
target_compile_options(braze_command PRIVATE ${sanitizer_options})
target_link_libraries(braze_command PRIVATE
  braze braze_bench braze_internal absl::flags absl::flags_parse ${CMAKE_DL_LIBS})
set_target_properties(braze_command PROPERTIES OUTPUT_NAME braze)
