file(GLOB sources CONFIGURE_DEPENDS *.c)
covey_add_tests(unit SOURCES ${sources})
