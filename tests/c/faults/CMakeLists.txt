# Pools under faults: chaos, deaths at chosen moments, stray writes, refusals and hostile hosts.

add_library(covey_fault_support OBJECT main.c common.c)
target_link_libraries(covey_fault_support PUBLIC covey_test_support)

covey_add_tests(chaos SOURCES chaos.c LIBRARIES covey_fault_support covey_static TIMEOUT 400)
add_custom_target(soak COMMAND ${CMAKE_COMMAND} -E env COVEY_TEST_SOAK=1 $<TARGET_FILE:test_chaos>
                               exec/soak USES_TERMINAL)

covey_add_tests(faults SOURCES hidden.c hosts.c idling.c limits.c runs.c scribbling.c
                LIBRARIES covey_fault_support covey_static)

covey_add_tests(kill_points SOURCES kill_points.c LIBRARIES covey_fault_support covey_kill_points)
target_compile_definitions(test_kill_points PRIVATE "SOURCE_FOLDER=\"${PROJECT_SOURCE_DIR}/src\"")

# The linker sends the library's calls to whichever functions seam.c stands in for.
covey_add_tests(refusals SOURCES refusals.c ipc_refusals.c seam.c sweep.c
                LIBRARIES covey_fault_support covey_static TIMEOUT 400)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS seam.c)
file(STRINGS seam.c wrapped REGEX "^(REFUSABLE|STAND_IN)\\(")
list(TRANSFORM wrapped REPLACE "^[A-Z_]+\\(([a-z_0-9]+),.*" "LINKER:--wrap=\\1")
target_link_options(test_refusals PRIVATE ${wrapped})
# clang's ThreadSanitizer is linked in statically, and calls one of them before it is ready.
set_source_files_properties(seam.c PROPERTIES COMPILE_OPTIONS -fno-sanitize=thread)
