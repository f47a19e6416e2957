cmake_minimum_required(VERSION 3.18)
project(user C)

include(FetchContent)
FetchContent_Declare(covey GIT_REPOSITORY "${COVEY_URL}" GIT_TAG main)
FetchContent_MakeAvailable(covey)

add_executable(first "${FIRST}")
target_link_libraries(first PRIVATE covey::covey)
add_executable(first_static "${FIRST}")
target_link_libraries(first_static PRIVATE covey::covey_static)
