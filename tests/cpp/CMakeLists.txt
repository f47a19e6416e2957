# <covey.hpp>. Compiling C++ is slow, so each build tries one standard: the plain one and clang-tidy
# take C++17, and those with sanitizers, of which one is gcc's and one clang's, take C++20.
enable_language(CXX)
if(COVEY_SANITIZE)
  set(CMAKE_CXX_STANDARD 20)
endif()

covey_add_tests(cpp SOURCES threads.cpp processes.cpp LIBRARIES covey)
target_compile_options(test_cpp PRIVATE -O0 -g1)
target_compile_definitions(test_cpp PRIVATE "PLUGIN=\"$<TARGET_FILE:test_plugin_1>\"")
add_dependencies(test_cpp test_plugin_1)

add_test(NAME cpp/refusals COMMAND "${CMAKE_CURRENT_SOURCE_DIR}/refusals" "${CMAKE_CXX_COMPILER}"
                                   ${CMAKE_CXX_STANDARD})
set_tests_properties(cpp/refusals PROPERTIES TIMEOUT 400)
