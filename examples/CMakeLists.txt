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
    add_test(NAME examples/${name} COMMAND "${PROJECT_SOURCE_DIR}/tests/programs/expect" "${arg_PRINTS}"
                                           $<TARGET_FILE:${name}>)
    set_tests_properties(examples/${name} PROPERTIES TIMEOUT 120)
  endif()
endfunction()

add_library(covey_demo STATIC demo/demo.c demo/measure.c)
target_link_libraries(covey_demo PUBLIC covey::covey)
covey_add_example(demo SOURCES demo/main.c LIBRARIES covey_demo)
if(COVEY_MPI)
  covey_add_example(demo_mpi SOURCES demo/main_mpi.c LIBRARIES covey_demo covey::covey_mpi)
endif()

# The tests need these libraries; without tests, an example whose library is missing is left out.
if(COVEY_TESTS)
  set(needed REQUIRED)
endif()
find_package(PkgConfig QUIET ${needed})
if(PKG_CONFIG_FOUND)
  pkg_check_modules(graphviz QUIET ${needed} IMPORTED_TARGET libgvc)
  pkg_check_modules(libuv QUIET ${needed} IMPORTED_TARGET libuv)
endif()
if(graphviz_FOUND)
  covey_add_example(render_graphs LIBRARIES PkgConfig::graphviz)
endif()
if(libuv_FOUND)
  covey_add_example(event_loop LIBRARIES PkgConfig::libuv PRINTS "78498 primes below 1000000")
endif()

covey_add_example(commands PRINTS "3 of 6 commands succeeded")
covey_add_example(pipeline PRINTS "add up to 150015000")
covey_add_example(shared_dict PRINTS "11000 words of 5 lengths")
