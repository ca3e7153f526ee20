# The arithmetic. Builds alone (cmake -S kernels) and stays C++17, which nvcc shares.
# cuda/ goes into a module of its own: see cmake/cuda.cmake.
cmake_minimum_required(VERSION 3.22)
project(switchyard_kernels LANGUAGES CXX)

find_package(OpenMP REQUIRED COMPONENTS CXX)

add_library(switchyard_kernels STATIC tensor.cpp threads.cpp)
set_target_properties(switchyard_kernels PROPERTIES CXX_STANDARD 17 CXX_EXTENSIONS OFF)
target_include_directories(switchyard_kernels PUBLIC ${CMAKE_CURRENT_SOURCE_DIR}/..)
target_link_libraries(switchyard_kernels PRIVATE OpenMP::OpenMP_CXX)
# A multiply and an add are fused only where the source says so: the bits depend on it.
# The other two flags change no value; they let the compiler vectorise the bodies in scalar.h.
target_compile_options(switchyard_kernels
  PUBLIC -ffp-contract=off
  PRIVATE -fno-math-errno -fno-trapping-math)

if(NOT SWITCHYARD_BARE)
  find_package(hwy 1.0 CONFIG REQUIRED)
  target_sources(switchyard_kernels PRIVATE
    cpu/attention.cpp cpu/backend.cpp cpu/gate.cpp cpu/optimizer.cpp cpu/weight_gradients.cpp
    cpu/gemm.cpp cpu/native_code.cpp cpu/native_gemm.cpp cpu/rows.cpp cpu/vector_code.cpp)
  set_source_files_properties(cpu/vector_code.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
  target_link_libraries(switchyard_kernels PRIVATE hwy::hwy)
endif()
