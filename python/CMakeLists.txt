# The Python package's extension modules. pip builds this folder, through pyproject.toml.
cmake_minimum_required(VERSION 3.18...3.31)
project(covey_python LANGUAGES C)

find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)

# Small tasks cross the engine's files many times each.
include(CheckIPOSupported)
if(NOT CMAKE_BUILD_TYPE STREQUAL "Debug")
  check_ipo_supported(RESULT CMAKE_INTERPROCEDURAL_OPTIMIZATION)
endif()

option(COVEY_MPI "Build covey.mpi; needs MPI" OFF)
if(NOT COVEY_MPI)
  set(CMAKE_C_VISIBILITY_PRESET hidden)
endif()

add_subdirectory(.. engine EXCLUDE_FROM_ALL)
include(../cmake/flags.cmake)

# Builds covey.NAME from the C files that match the patterns.
function(covey_add_extension name)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${ARGN})
  Python_add_library(${name} MODULE WITH_SOABI ${sources})
  target_include_directories(${name} PRIVATE . ../include ../src)
  install(TARGETS ${name} DESTINATION covey)
endfunction()

covey_add_extension(_covey ext/*.c)
target_link_libraries(_covey PRIVATE covey_static)

# Only this second module loads MPI. It takes the engine from the first, which then exports what
# libcovey does, under a version that no libcovey in the process has.
if(COVEY_MPI)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ../src/covey.map)
  file(STRINGS ../src/covey.map names REGEX "^ +covey_")
  string(REPLACE "\\;" ";" names "${names}")
  string(REGEX REPLACE ";+" ";" names "${names}")
  set(script "${CMAKE_CURRENT_BINARY_DIR}/_covey.map")
  file(WRITE "${script}" "COVEY_PYTHON { global: PyInit__covey; ${names} local: *; };\n")
  set_target_properties(_covey PROPERTIES LINK_DEPENDS "${script}")
  target_compile_options(_covey PRIVATE -fno-semantic-interposition)
  target_link_options(_covey PRIVATE "LINKER:--version-script=${script}" LINKER:-Bsymbolic-functions
                                     "LINKER:-soname,$<TARGET_FILE_NAME:_covey>")

  find_package(MPI REQUIRED COMPONENTS C)
  covey_add_extension(_covey_mpi ext_mpi/*.c ../src/backend/mpi/*.c)
  add_dependencies(_covey_mpi _covey)
  target_link_options(_covey_mpi PRIVATE "-L$<TARGET_FILE_DIR:_covey>")
  target_link_libraries(_covey_mpi PRIVATE "-l:$<TARGET_FILE_NAME:_covey>" MPI::MPI_C)
  set_target_properties(_covey_mpi PROPERTIES C_VISIBILITY_PRESET hidden INSTALL_RPATH "$ORIGIN"
                                              INSTALL_RPATH_USE_LINK_PATH ON)
endif()
