# Each file is one program: demo.cc is demo_example. It checks its own result, so it is a test too.
file(GLOB sources CONFIGURE_DEPENDS *.cc)
foreach(source IN LISTS sources)
  cmake_path(GET source STEM name)
  add_executable(${name}_example ${source})
  target_link_libraries(${name}_example PRIVATE braze)
endforeach()
target_link_libraries(llama_example PRIVATE nlohmann_json::nlohmann_json)
