cmake_minimum_required(VERSION 3.18)
project(user CXX)

find_package(covey REQUIRED)

add_executable(from_cpp ../from_cpp.cpp)
target_link_libraries(from_cpp PRIVATE covey::covey)
target_compile_features(from_cpp PRIVATE cxx_std_17)
