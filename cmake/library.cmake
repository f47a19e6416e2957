# libcovey, shared (covey::covey) and static (covey::covey_static).

set(THREADS_PREFER_PTHREAD_FLAG ON)
find_package(Threads REQUIRED)

file(GLOB_RECURSE COVEY_SOURCES CONFIGURE_DEPENDS "${PROJECT_SOURCE_DIR}/src/*.c")
list(FILTER COVEY_SOURCES EXCLUDE REGEX "/backend/mpi/[^/]*$")

# Lets a target include the private headers, as "base/clock.h".
function(covey_use_internals target)
  target_include_directories(${target} PRIVATE "${PROJECT_SOURCE_DIR}/src")
endfunction()

# Gives a target, and those that link it, the public headers and the system's libraries.
function(covey_library_interface target)
  target_include_directories(${target} PUBLIC "$<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>"
                                              "$<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>")
  target_link_libraries(${target} PRIVATE Threads::Threads ${CMAKE_DL_LIBS})
endfunction()

# Gives a shared library its soname, and has it export only what a version script lists.
function(covey_export target script)
  set_target_properties(${target} PROPERTIES VERSION ${PROJECT_VERSION}
                        SOVERSION ${PROJECT_VERSION_MAJOR} LINK_DEPENDS "${script}")
  target_link_options(${target} PRIVATE "LINKER:--version-script=${script}"
                                        LINKER:-Bsymbolic-functions)
endfunction()

add_library(covey_objects OBJECT ${COVEY_SOURCES})
set_target_properties(covey_objects PROPERTIES POSITION_INDEPENDENT_CODE ON)
target_compile_options(covey_objects PRIVATE -fno-semantic-interposition)
covey_use_internals(covey_objects)
covey_library_interface(covey_objects)

# Inlining across files makes a small task about a tenth cheaper. The archive goes without, since
# only the very same compiler could link it, and so do debug and instrumented builds.
# The answer is cached, since a second check under sudo would leave folders that belong to root.
if(NOT DEFINED COVEY_HAS_IPO)
  include(CheckIPOSupported)
  check_ipo_supported(RESULT supported LANGUAGES C)
  set(COVEY_HAS_IPO ${supported} CACHE INTERNAL "Whether the compiler can inline across files")
endif()
if(COVEY_HAS_IPO AND NOT CMAKE_BUILD_TYPE STREQUAL "Debug"
   AND NOT COVEY_SANITIZE AND NOT COVEY_COVERAGE AND NOT COVEY_LINT)
  add_library(covey SHARED ${COVEY_SOURCES})
  set_target_properties(covey PROPERTIES INTERPROCEDURAL_OPTIMIZATION ON)
  # A task passes through many small steps, and -O2 inlines too few of them.
  target_compile_options(covey PRIVATE -fno-semantic-interposition
                                       $<$<NOT:$<CONFIG:Debug,MinSizeRel>>:-O3>)
  covey_use_internals(covey)
else()
  add_library(covey SHARED $<TARGET_OBJECTS:covey_objects>)
endif()
covey_library_interface(covey)
covey_export(covey "${PROJECT_SOURCE_DIR}/src/covey.map")
add_library(covey::covey ALIAS covey)

add_library(covey_static STATIC $<TARGET_OBJECTS:covey_objects>)
set_target_properties(covey_static PROPERTIES OUTPUT_NAME covey)
covey_library_interface(covey_static)
add_library(covey::covey_static ALIAS covey_static)
