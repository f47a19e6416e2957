# What pools do, as their users see it. Other back ends link covey_behaviour with their own main().

# Two builds of one library, for the tasks that are loaded with dlopen().
foreach(edition 1 2)
  add_library(test_plugin_${edition} MODULE programs/plugin.c)
  target_compile_definitions(test_plugin_${edition} PRIVATE EDITION=${edition})
  target_link_libraries(test_plugin_${edition} PRIVATE covey)
endforeach()

file(GLOB sources CONFIGURE_DEPENDS *.c)
add_library(covey_behaviour OBJECT ${sources})
target_link_libraries(covey_behaviour PUBLIC covey_test_support covey ${CMAKE_DL_LIBS})
target_compile_definitions(covey_behaviour PRIVATE "PLUGIN_1=\"$<TARGET_FILE:test_plugin_1>\""
                                                   "PLUGIN_2=\"$<TARGET_FILE:test_plugin_2>\"")
add_dependencies(covey_behaviour test_plugin_1 test_plugin_2)

covey_add_tests(behaviour LIBRARIES covey_behaviour covey TIMEOUT 300 HUGE past_4_gib)
covey_add_tests(plain_main SOURCES programs/plain_main.c LIBRARIES covey)
