cmake_minimum_required(VERSION 3.18)
project(user C)

find_package(covey 0.1 REQUIRED)

add_executable(first "${FIRST}")
target_link_libraries(first PRIVATE covey::covey)
add_executable(first_static "${FIRST}")
target_link_libraries(first_static PRIVATE covey::covey_static)
