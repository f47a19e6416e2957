# The pool on MPI: what all pools do, and what is particular to this one.
if(NOT COVEY_MPI)
  return()
endif()

function(covey_add_mpi_test name)
  add_test(NAME mpi/${name} COMMAND env "MPIEXEC=${MPIEXEC_EXECUTABLE}" ${ARGN})
  set_tests_properties(mpi/${name} PROPERTIES LABELS slow TIMEOUT 300 SKIP_RETURN_CODE 77
                       FAIL_REGULAR_EXPRESSION "(ERROR|WARNING): [A-Za-z]+Sanitizer;runtime error:")
endfunction()

set(three_ranks "${PROJECT_SOURCE_DIR}/scripts/mpiexec" -n 3)

# A launch costs more than most cases do, so each of these runs all of its cases in one job. To run
# one alone: scripts/mpiexec -n 3 test_mpi_behaviour mpi/CASE
add_library(test_ranks OBJECT ranks.c)
target_link_libraries(test_ranks PUBLIC covey_test_support covey_mpi)

add_executable(test_mpi_behaviour)
target_link_libraries(test_mpi_behaviour PRIVATE test_ranks covey_behaviour)
covey_add_mpi_test(behaviour ${three_ranks} $<TARGET_FILE:test_mpi_behaviour> mpi/*)
covey_add_mpi_test(behaviour_over_tcp COVEY_BTL=self,tcp ${three_ranks}
                   $<TARGET_FILE:test_mpi_behaviour> mpi/*)

add_executable(test_mpi_pool balance.c locality.c payloads.c)
target_link_libraries(test_mpi_pool PRIVATE test_ranks ${CMAKE_DL_LIBS})
target_compile_definitions(test_mpi_pool PRIVATE "PLUGIN_1=\"$<TARGET_FILE:test_plugin_1>\""
                                                 "PLUGIN_2=\"$<TARGET_FILE:test_plugin_2>\"")
add_dependencies(test_mpi_pool test_plugin_1 test_plugin_2)
covey_add_mpi_test(pool ${three_ranks} $<TARGET_FILE:test_mpi_pool> mpi/*)

add_executable(test_mpi_huge huge.c)
target_link_libraries(test_mpi_huge PRIVATE test_ranks)
covey_add_mpi_test(huge ${three_ranks} $<TARGET_FILE:test_mpi_huge> mpi/*)
set_tests_properties(mpi/huge PROPERTIES RESOURCE_LOCK memory COST 90)

foreach(guest test_mpi_guest test_mpi_other_guest)
  add_executable(${guest} guest.c)
  target_link_libraries(${guest} PRIVATE covey_test_support covey_mpi)
endforeach()
target_compile_options(test_mpi_other_guest PRIVATE -Os)

file(STRINGS launches cases REGEX "^[a-z_]+\\)$")
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS launches)
list(TRANSFORM cases REPLACE "\\)" "")
foreach(case IN LISTS cases)
  covey_add_mpi_test(${case} "${CMAKE_CURRENT_SOURCE_DIR}/launches" ${case}
                     $<TARGET_FILE:test_mpi_guest> $<TARGET_FILE:test_mpi_other_guest>)
endforeach()

covey_add_mpi_test(demo "${PROJECT_SOURCE_DIR}/tests/programs/expect"
                   "The runs agree.*task 13: rank .*SIGSEGV.*The other 99 completed"
                   ${three_ranks} $<TARGET_FILE:demo_mpi> "${PROJECT_SOURCE_DIR}/src")

if(COVEY_INSTALL AND NOT COVEY_SANITIZE AND NOT COVEY_COVERAGE)
  covey_add_mpi_test(installed "${CMAKE_CURRENT_SOURCE_DIR}/installed" "${PROJECT_BINARY_DIR}"
                     "${MPI_C_COMPILER}")
endif()
