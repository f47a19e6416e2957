# A static library, so that a program's own main() takes the place of the one in main.c.
add_library(covey_test_support STATIC assertions.c fixture.c gate.c host.c leftovers.c main.c marks.c
            runner.c snapshots.c tasks.c)
target_include_directories(covey_test_support PUBLIC .. "${PROJECT_SOURCE_DIR}/include")
target_link_libraries(covey_test_support PUBLIC PkgConfig::cmocka Threads::Threads ${CMAKE_DL_LIBS})
covey_use_internals(covey_test_support)
