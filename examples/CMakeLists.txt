# covey_add_example(NAME [SOURCES file...] [LIBRARIES library...] [PRINTS regex])
#
# Builds NAME.c, or the SOURCES, as the program NAME. With PRINTS, the test examples/NAME runs it
# and requires success and output that matches.
function(covey_add_example name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" PRINTS "SOURCES;LIBRARIES")
  if(NOT arg_SOURCES)
    set(arg_SOURCES ${name}.c)
  endif()
  add_executable(${name} ${arg_SOURCES})
  target_link_libraries(${name} PRIVATE covey::covey ${arg_LIBRARIES})
  if(COVEY_TESTS AND arg_PRINTS)
    add_test(NAME examples/${name} COMMAND "${PROJECT_SOURCE_DIR}/tests/expect" "${arg_PRINTS}"
                                           $<TARGET_FILE:${name}>)
    set_tests_properties(examples/${name} PROPERTIES TIMEOUT 120)
  endif()
endfunction()
