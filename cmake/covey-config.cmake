# find_package(covey) gives covey::covey and covey::covey_static.
# find_package(covey COMPONENTS mpi) also gives covey::covey_mpi.

include(CMakeFindDependencyMacro)
find_dependency(Threads)
include("${CMAKE_CURRENT_LIST_DIR}/covey-targets.cmake")

foreach(covey_component IN LISTS covey_FIND_COMPONENTS)
  if(covey_component STREQUAL "mpi" AND EXISTS "${CMAKE_CURRENT_LIST_DIR}/covey-mpi-targets.cmake")
    find_dependency(MPI COMPONENTS C)
    include("${CMAKE_CURRENT_LIST_DIR}/covey-mpi-targets.cmake")
    set(covey_mpi_FOUND TRUE)
  elseif(covey_FIND_REQUIRED_${covey_component})
    set(covey_FOUND FALSE)
    set(covey_NOT_FOUND_MESSAGE "This covey was installed without \"${covey_component}\".")
  endif()
endforeach()
