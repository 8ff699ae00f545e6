include(CMakePackageConfigHelpers)

install(TARGETS braze EXPORT braze)
install(DIRECTORY frontend/include/braze TYPE INCLUDE)

# The library's dependencies are all private, so the exported target is the whole package file.
set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/braze)
install(EXPORT braze NAMESPACE braze:: FILE braze-config.cmake DESTINATION ${package_dir})
write_basic_package_version_file(braze-config-version.cmake COMPATIBILITY SameMajorVersion)
install(FILES ${PROJECT_BINARY_DIR}/braze-config-version.cmake DESTINATION ${package_dir})

# Paths are relative to the file, so that it is right under any --prefix.
file(RELATIVE_PATH pc_to_include ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig ${CMAKE_INSTALL_FULL_INCLUDEDIR})
configure_file(cmake/braze.pc.in braze.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/braze.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)

if(NOT PROJECT_IS_TOP_LEVEL)
  return()
endif()
file(RELATIVE_PATH bin_to_lib ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
set_target_properties(braze_command PROPERTIES INSTALL_RPATH "$ORIGIN/${bin_to_lib}")
install(TARGETS braze_command)
install(FILES LICENSE DESTINATION ${CMAKE_INSTALL_DOCDIR} RENAME copyright)

# `cpack`, in the build folder, makes a .deb and a tarball.
set(CPACK_GENERATOR DEB TGZ)
set(CPACK_STRIP_FILES ON)
set(CPACK_PACKAGE_CONTACT "The Braze project" CACHE STRING "The maintainer that the .deb names")
set(CPACK_PACKAGE_DESCRIPTION "The library, its headers, and the braze command. GPU work needs \
NVIDIA's driver and CUDA libraries, which are loaded on first use. They must be of the CUDA major \
version that this package was built for, which `braze info` shows.")
set(CPACK_PACKAGE_FILE_NAME braze-${PROJECT_VERSION}-${CMAKE_SYSTEM_PROCESSOR})
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION libdevel)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PACKAGE_GENERATE_SHLIBS ON)
include(CPack)
