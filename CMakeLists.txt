cmake_minimum_required(VERSION 3.22)
# C is there for FindHDF5, which compiles a C probe.
project(switchyard VERSION 0.1.0 LANGUAGES C CXX)

option(SWITCHYARD_TESTS "Build the tests and the benchmarks" OFF)
option(SWITCHYARD_BARE "Build only what scripts/gpu-check runs, with no library but CUDA's" OFF)
option(SWITCHYARD_FUZZ "Link the parsers' fuzz target with libFuzzer; needs Clang" OFF)
option(SWITCHYARD_WERROR "Treat warnings as errors" OFF)
# Most of a source's time goes into its headers, so a folder is compiled as one unit.
option(CMAKE_UNITY_BUILD "Compile a folder's sources as one" ON)
set(CMAKE_UNITY_BUILD_BATCH_SIZE 0)

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(warnings -Wall -Wextra -Wshadow $<$<BOOL:${SWITCHYARD_WERROR}>:-Werror>)
if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU" AND CMAKE_CXX_COMPILER_VERSION VERSION_LESS 13)
  list(APPEND warnings -Wno-restrict)  # GCC 12 raises it, wrongly, for "text" + std::string
endif()
add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:${warnings}>")

find_program(CCACHE ccache)
if(CCACHE AND NOT CMAKE_CXX_COMPILER_LAUNCHER)
  set(CMAKE_CXX_COMPILER_LAUNCHER ${CCACHE})
endif()

include(cmake/targets.cmake)
include(cmake/cuda.cmake)
if(NOT SWITCHYARD_BARE)
  include(cmake/dependencies.cmake)
endif()

add_subdirectory(kernels)
add_subdirectory(src)

if(NOT SWITCHYARD_BARE)
  include(cmake/install.cmake)
endif()

if(SWITCHYARD_BARE)
  add_subdirectory(tests)
elseif(SWITCHYARD_TESTS)
  enable_testing()
  add_subdirectory(tests)
  add_subdirectory(benchmarks)
endif()
