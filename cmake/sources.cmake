# braze_sources(OUT FILE...) gives what to compile for the files, which are named from the root.
#
# Most files are short, and parsing their headers takes longer than compiling them. So a unity build
# compiles each folder as one unit, and the names that a folder's files keep private must differ.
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

# braze_glob(OUT PATTERN...) lists matching files, at any depth, by their path from the root.
function(braze_glob out)
  file(GLOB_RECURSE files CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR} ${ARGN})
  set(${out} ${files} PARENT_SCOPE)
endfunction()
