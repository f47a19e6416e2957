# What pools do, as their users see it. Other back ends link covey_behaviour with their own main().

file(GLOB sources CONFIGURE_DEPENDS *.c)
add_library(covey_behaviour OBJECT ${sources})
target_link_libraries(covey_behaviour PUBLIC covey_test_support covey ${CMAKE_DL_LIBS})

# Two builds of one library, for the tasks that are loaded with dlopen(). Bare ones have no build id.
foreach(plugin plugin_1 plugin_2 bare_plugin_1 bare_plugin_2)
  string(REGEX MATCH "[0-9]" edition ${plugin})
  string(TOUPPER ${plugin} macro)
  add_library(test_${plugin} MODULE programs/plugin.c)
  target_compile_definitions(test_${plugin} PRIVATE EDITION=${edition})
  target_link_libraries(test_${plugin} PRIVATE covey)
  if(plugin MATCHES bare)
    target_link_options(test_${plugin} PRIVATE LINKER:--build-id=none)
  endif()
  target_compile_definitions(covey_behaviour PRIVATE "${macro}=\"$<TARGET_FILE:test_${plugin}>\"")
  list(APPEND plugins test_${plugin})
endforeach()

covey_add_tests(behaviour LIBRARIES covey_behaviour covey TIMEOUT 300 HUGE past_4_gib)
add_dependencies(covey_behaviour ${plugins})
add_dependencies(test_behaviour ${plugins})
covey_add_tests(plain_main SOURCES programs/plain_main.c LIBRARIES covey)
