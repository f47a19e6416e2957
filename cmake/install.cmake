# Install rules: libraries, headers, pkg-config files and the CMake package, all relocatable.

include(CMakePackageConfigHelpers)

set(COVEY_PACKAGE_DIR "${CMAKE_INSTALL_LIBDIR}/cmake/covey")

# Fills in and installs NAME.pc.in, in which @PC_PATHS@ defines prefix, libdir and includedir.
function(covey_install_pkgconfig template)
  file(RELATIVE_PATH up "${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig" "${CMAKE_INSTALL_PREFIX}")
  file(RELATIVE_PATH lib "${CMAKE_INSTALL_PREFIX}" "${CMAKE_INSTALL_FULL_LIBDIR}")
  file(RELATIVE_PATH include "${CMAKE_INSTALL_PREFIX}" "${CMAKE_INSTALL_FULL_INCLUDEDIR}")
  string(REGEX REPLACE "/$" "" up "${up}")
  string(JOIN "\n" PC_PATHS "prefix=\${pcfiledir}/${up}" "libdir=\${prefix}/${lib}"
              "includedir=\${prefix}/${include}")
  get_filename_component(name "${template}" NAME_WLE)
  configure_file("${template}" "${PROJECT_BINARY_DIR}/${name}" @ONLY)
  install(FILES "${PROJECT_BINARY_DIR}/${name}" DESTINATION "${CMAKE_INSTALL_LIBDIR}/pkgconfig")
endfunction()

install(TARGETS covey covey_static EXPORT covey-targets)
install(EXPORT covey-targets NAMESPACE covey:: DESTINATION "${COVEY_PACKAGE_DIR}")
install(DIRECTORY include/ TYPE INCLUDE FILES_MATCHING PATTERN "*.h" PATTERN "*.hpp"
        PATTERN mpi.h EXCLUDE)
covey_install_pkgconfig(cmake/covey.pc.in)

write_basic_package_version_file(covey-config-version.cmake COMPATIBILITY SameMajorVersion)
install(FILES cmake/covey-config.cmake "${PROJECT_BINARY_DIR}/covey-config-version.cmake"
        DESTINATION "${COVEY_PACKAGE_DIR}")
