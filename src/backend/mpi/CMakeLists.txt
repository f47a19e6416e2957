# libcovey-mpi (covey::covey_mpi). It is shared only: it reaches into the shared libcovey.

# The loader refuses a libcovey of another version because the private node is named after it.
file(STRINGS ../../covey.map private_node REGEX "^COVEY_PRIVATE_${PROJECT_VERSION} ")
if(NOT private_node)
  message(FATAL_ERROR "Rename the private node of src/covey.map to COVEY_PRIVATE_${PROJECT_VERSION}")
endif()

file(GLOB sources CONFIGURE_DEPENDS *.c)
add_library(covey_mpi SHARED ${sources})
set_target_properties(covey_mpi PROPERTIES OUTPUT_NAME covey-mpi INSTALL_RPATH "$ORIGIN")
target_compile_options(covey_mpi PRIVATE -fno-semantic-interposition)
target_link_libraries(covey_mpi PUBLIC covey MPI::MPI_C)
covey_use_internals(covey_mpi)
covey_library_interface(covey_mpi)
covey_export(covey_mpi "${CMAKE_CURRENT_SOURCE_DIR}/covey-mpi.map")
add_library(covey::covey_mpi ALIAS covey_mpi)

if(COVEY_INSTALL)
  install(TARGETS covey_mpi EXPORT covey-mpi-targets)
  install(EXPORT covey-mpi-targets NAMESPACE covey:: DESTINATION "${COVEY_PACKAGE_DIR}")
  install(FILES "${PROJECT_SOURCE_DIR}/include/covey/mpi.h"
          DESTINATION "${CMAKE_INSTALL_INCLUDEDIR}/covey")
  covey_install_pkgconfig(covey-mpi.pc.in)
endif()
