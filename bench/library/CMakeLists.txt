# Each file is one program: ulps.cc is braze_ulps.
foreach(name IN ITEMS fft_times sort_times transfer_times ulps)
  add_executable(braze_${name} ${name}.cc)
  target_include_directories(braze_${name} PRIVATE ${PROJECT_SOURCE_DIR})
  target_link_libraries(braze_${name} PRIVATE braze)
endforeach()
