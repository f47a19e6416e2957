# What the test folders share: cmocka, the support library, and the way to register a program.

find_package(PkgConfig REQUIRED)
pkg_check_modules(cmocka REQUIRED IMPORTED_TARGET cmocka)

# The library with its kill points compiled in. A program that links it defines covey__kill_point().
add_library(covey_kill_points STATIC EXCLUDE_FROM_ALL ${COVEY_SOURCES})
set_target_properties(covey_kill_points PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
target_compile_definitions(covey_kill_points PUBLIC COVEY_KILL_POINTS)
target_compile_options(covey_kill_points PRIVATE -UNDEBUG)
covey_use_internals(covey_kill_points)
covey_library_interface(covey_kill_points)

# covey_add_tests(NAME SOURCES file... [LIBRARIES library...] [TIMEOUT seconds] [HUGE regex]
#                 [LAUNCHER command...] [PROPERTIES name value...])
#
# Builds the program test_NAME, and gives each of its cases a process and a time-out of its own as
# the test NAME/CASE. LIBRARIES defaults to covey_static. Cases that match HUGE need most of the
# memory, so they run one at a time, and like all tests with the label "slow" not in `make test`.
function(covey_add_tests name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "TIMEOUT;HUGE" "SOURCES;LIBRARIES;LAUNCHER;PROPERTIES")
  if(NOT arg_LIBRARIES)
    set(arg_LIBRARIES covey_static)
  endif()
  if(NOT arg_TIMEOUT)
    set(arg_TIMEOUT 120)
  endif()
  add_executable(test_${name} ${arg_SOURCES})
  target_link_libraries(test_${name} PRIVATE covey_test_support ${arg_LIBRARIES})
  covey_use_internals(test_${name})

  set(script "${CMAKE_CURRENT_BINARY_DIR}/${name}-cases.cmake")
  file(GENERATE OUTPUT "${script}" CONTENT "
set(name [[${name}]])
set(program [[$<TARGET_FILE:test_${name}>]])
set(huge [[${arg_HUGE}]])
set(launcher [[${arg_LAUNCHER}]])
set(properties [[TIMEOUT;${arg_TIMEOUT};${arg_PROPERTIES}]])
include([[${PROJECT_SOURCE_DIR}/cmake/list-cases.cmake]])
")
  set_property(DIRECTORY APPEND PROPERTY TEST_INCLUDE_FILES "${script}")
endfunction()
