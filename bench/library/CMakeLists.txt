# Each file is one program: ulps.cc is braze_ulps.
foreach(name IN ITEMS sort_times transfer_times ulps)
  add_executable(braze_${name} ${name}.cc)
  target_link_libraries(braze_${name} PRIVATE braze)
endforeach()
