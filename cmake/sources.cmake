# braze_sources(OUT FILE...) gives what to compile for the files, which are named from the root.
#
# Most files are short, and parsing their headers takes longer than compiling them. So a unity build
# compiles each folder as one unit, and the names that a folder's files keep private must differ.
# The files that include one of the two largest libraries share a unit wherever they are.
# CMake's own UNITY_BUILD writes absolute paths, which would keep checkouts from sharing a ccache.
function(braze_sources out)
  set(units "")
  foreach(file IN LISTS ARGN)
    if(NOT BRAZE_UNITY)
      list(APPEND units ${PROJECT_SOURCE_DIR}/${file})
      continue()
    endif()
    cmake_path(GET file PARENT_PATH folder)
    string(REPLACE "/" "_" unit ${folder})
    if(file MATCHES "^codegen/(llvm|cpu|nvptx)/")
      set(unit codegen_llvm)
    elseif(file MATCHES "^frontend/.*/(report_json|program_file|safetensors|shard_index|manifest).cc")
      set(unit frontend_json)
    endif()
    list(APPEND units ${unit})
    string(APPEND text_of_${unit} "#include \"${file}\"\n")
  endforeach()
  list(REMOVE_DUPLICATES units)
  if(BRAZE_UNITY)
    foreach(unit IN LISTS units)
      file(CONFIGURE OUTPUT ${PROJECT_BINARY_DIR}/unity/${unit}.cc CONTENT "${text_of_${unit}}")
    endforeach()
    list(TRANSFORM units REPLACE ".+" "${PROJECT_BINARY_DIR}/unity/\\0.cc")
  endif()
  set(${out} ${units} PARENT_SCOPE)
endfunction()

# braze_limit_optimisation(LEVEL REGEX SOURCE...) compiles the matching sources at -O<LEVEL>, if the
# build type asks for more. A "." in the regular expression stands for a folder's "/" or a unit's "_".
function(braze_limit_optimisation level regex)
  string(TOUPPER "${CMAKE_BUILD_TYPE}" type)
  set(flags "${CMAKE_CXX_FLAGS} ${CMAKE_CXX_FLAGS_${type}}")
  if(NOT type)
    set(flags -O2)  # see CMakeLists.txt
  endif()
  if(NOT flags MATCHES ".*-O([0-3])" OR CMAKE_MATCH_1 LESS_EQUAL level)
    return()
  endif()
  foreach(source IN LISTS ARGN)
    string(REPLACE "${PROJECT_BINARY_DIR}/unity/" "" name ${source})
    string(REPLACE "${PROJECT_SOURCE_DIR}/" "" name ${name})
    if(name MATCHES "^(${regex})")
      set_property(SOURCE ${source} PROPERTY COMPILE_OPTIONS -O${level})
    endif()
  endforeach()
endfunction()

# braze_glob(OUT PATTERN...) lists matching files, at any depth, by their path from the root.
function(braze_glob out)
  file(GLOB_RECURSE files CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR} ${ARGN})
  set(${out} ${files} PARENT_SCOPE)
endfunction()
