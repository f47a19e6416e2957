# Compiler flags for every target of this project. None of them reaches a project that uses covey.

set(CMAKE_C_STANDARD 11)
set(CMAKE_C_STANDARD_REQUIRED ON)
set(CMAKE_C_EXTENSIONS OFF)
set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)

add_compile_definitions(_GNU_SOURCE _FILE_OFFSET_BITS=64)
add_compile_options(-Wall -Wextra -Wshadow -Wconversion -Wpedantic)

if(COVEY_WERROR)
  add_compile_options(-Werror)
endif()
if(COVEY_SANITIZE)
  add_compile_options(-fsanitize=${COVEY_SANITIZE} -fno-sanitize-recover=all -O1
                      -fno-omit-frame-pointer -UNDEBUG)
  add_link_options(-fsanitize=${COVEY_SANITIZE})
endif()
if(COVEY_COVERAGE)
  add_compile_options(--coverage -fprofile-update=atomic
                      "SHELL:-include \"${PROJECT_SOURCE_DIR}/cmake/coverage.h\"")
  add_link_options(--coverage)
endif()

# A function travels to a worker together with the build id of its module.
add_link_options(LINKER:--build-id)
