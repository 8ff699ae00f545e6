# Each file is one program: demo.cc is demo_example. It checks its own result, so it is a test too.
file(GLOB sources CONFIGURE_DEPENDS *.cc)

# The pkg-config modules that an example needs for its files. Braze itself needs none of them.
set(resnet_modules stb)
set(spectrogram_modules sndfile stb)

foreach(source IN LISTS sources)
  cmake_path(GET source STEM name)
  set(libraries braze)
  if(${name}_modules)
    pkg_check_modules(${name}_files QUIET IMPORTED_TARGET ${${name}_modules})
    if(NOT ${name}_files_FOUND)
      list(JOIN ${name}_modules " and " modules)
      message(STATUS "Skipping ${name}_example, which needs ${modules}")
      continue()
    endif()
    list(APPEND libraries PkgConfig::${name}_files)
  endif()
  add_executable(${name}_example ${source})
  target_link_libraries(${name}_example PRIVATE ${libraries})
endforeach()
target_link_libraries(llama_example PRIVATE nlohmann_json::nlohmann_json)
