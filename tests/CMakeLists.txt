# Tests of whole programs, of the libraries' interface, of the manual and of installing.

function(covey_add_script name script)
  add_test(NAME ${name} COMMAND "${CMAKE_CURRENT_SOURCE_DIR}/${script}" ${ARGN})
  set_tests_properties(${name} PROPERTIES TIMEOUT 400 SKIP_RETURN_CODE 77)
endfunction()

covey_add_script(examples/demo programs/demo $<TARGET_FILE:demo> $<TARGET_SONAME_FILE:covey>)
covey_add_script(examples/render_graphs programs/render_graphs $<TARGET_FILE:render_graphs>)

# The rest is about the libraries as users get them.
if(COVEY_SANITIZE OR COVEY_COVERAGE)
  return()
endif()

covey_add_script(install/installed install/run installed)
covey_add_script(install/fetched install/run fetched)
if(COVEY_MPI)
  covey_add_script(install/mpi install/run mpi)
endif()

set(include "${PROJECT_SOURCE_DIR}/include")
file(GLOB_RECURSE covey_headers CONFIGURE_DEPENDS "${include}/*.h")
set(covey_mpi_headers "${include}/covey/mpi.h")
list(REMOVE_ITEM covey_headers ${covey_mpi_headers})

covey_add_script(interface/constants interface/constants check)
add_custom_target(record_abi "${CMAKE_CURRENT_SOURCE_DIR}/interface/constants" record)
foreach(library covey covey_mpi)
  if(TARGET ${library})
    set(file $<TARGET_FILE:${library}>)
    covey_add_script(interface/${library}_exports interface/exports ${file} ${${library}_headers})
    covey_add_script(interface/${library}_abi interface/abi check ${file})
    add_custom_target(record_${library}_abi "${CMAKE_CURRENT_SOURCE_DIR}/interface/abi" record ${file})
    add_dependencies(record_abi record_${library}_abi)
    list(APPEND library_folders $<TARGET_FILE_DIR:${library}>)
  endif()
endforeach()

file(GLOB pages RELATIVE "${PROJECT_SOURCE_DIR}" CONFIGURE_DEPENDS ../README.md ../docs/*.md)
foreach(page IN LISTS pages)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS "${PROJECT_SOURCE_DIR}/${page}")
  file(STRINGS "${PROJECT_SOURCE_DIR}/${page}" blocks REGEX "^```c$")
  set(number 0)
  foreach(block IN LISTS blocks)
    math(EXPR number "${number} + 1")
    covey_add_script(manual/${page}/${number} programs/doc_block ${page} ${number} ${library_folders})
  endforeach()
endforeach()
