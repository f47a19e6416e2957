cmake_minimum_required(VERSION 3.18)
project(user C)

find_package(covey 0.1 REQUIRED COMPONENTS mpi)

add_executable(ranks ranks.c)
target_link_libraries(ranks PRIVATE covey::covey_mpi)
