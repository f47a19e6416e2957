# The Python package's extension modules. pip builds this folder, through pyproject.toml.
cmake_minimum_required(VERSION 3.18...3.31)
project(covey_python LANGUAGES C)

find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)

# Small tasks cross the engine's files many times each.
include(CheckIPOSupported)
check_ipo_supported(RESULT CMAKE_INTERPROCEDURAL_OPTIMIZATION)
set(CMAKE_C_VISIBILITY_PRESET hidden)

add_subdirectory(.. engine EXCLUDE_FROM_ALL)
include(../cmake/flags.cmake)

# Builds covey.NAME from the C files of a folder, with a private copy of the engine.
function(covey_add_extension name folder)
  file(GLOB sources CONFIGURE_DEPENDS ${folder}/*.c)
  Python_add_library(${name} MODULE WITH_SOABI ${sources})
  target_include_directories(${name} PRIVATE ../src)
  target_link_libraries(${name} PRIVATE covey_static)
  install(TARGETS ${name} DESTINATION covey)
endfunction()

covey_add_extension(_covey ext)
