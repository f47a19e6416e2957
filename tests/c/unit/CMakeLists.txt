file(GLOB sources CONFIGURE_DEPENDS *.c)
covey_add_tests(unit SOURCES ${sources})
target_compile_definitions(test_unit PRIVATE "SHARED_LIBRARY=\"$<TARGET_FILE:covey>\"")
add_dependencies(test_unit covey)
