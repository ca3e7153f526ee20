cmake_minimum_required(VERSION 3.22)
project(own_router LANGUAGES CXX)

find_package(switchyard 0.1 REQUIRED)
add_executable(own_router own_router.cpp)
target_link_libraries(own_router PRIVATE switchyard::switchyard)
