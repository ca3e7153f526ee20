# Finds CUDA, cuBLAS and NCCL, and sets SWITCHYARD_HAS_CUDA.
set(SWITCHYARD_CUDA AUTO CACHE STRING "Build the CUDA module: ON, OFF, or AUTO if it is found")

set(SWITCHYARD_HAS_CUDA OFF)
if(SWITCHYARD_CUDA)
  # Grouped GEMMs in bf16 came with 12.5.
  find_package(CUDAToolkit 12.5 QUIET)
  find_path(NCCL_INCLUDE_DIR nccl.h HINTS ${NCCL_ROOT} ENV NCCL_ROOT ${CUDAToolkit_INCLUDE_DIRS}
    PATH_SUFFIXES include)
  # Python's package of NCCL has no unversioned name.
  find_library(NCCL_LIBRARY NAMES nccl libnccl.so.2
    HINTS ${NCCL_ROOT} ENV NCCL_ROOT ${CUDAToolkit_LIBRARY_DIR} PATH_SUFFIXES lib)
  if(CUDAToolkit_FOUND AND CUDAToolkit_NVCC_EXECUTABLE AND TARGET CUDA::cublas
     AND NCCL_INCLUDE_DIR AND NCCL_LIBRARY)
    set(SWITCHYARD_HAS_CUDA ON)
  elseif(NOT SWITCHYARD_CUDA STREQUAL "AUTO")
    message(FATAL_ERROR "The CUDA module needs nvcc and cuBLAS 12.5 or later, and NCCL. "
                        "Name their folders with -DCUDAToolkit_ROOT=... and -DNCCL_ROOT=...")
  endif()
endif()
if(NOT SWITCHYARD_HAS_CUDA)
  message(STATUS "No CUDA module will be built")
  return()
endif()

if(NOT CMAKE_CUDA_COMPILER)
  set(CMAKE_CUDA_COMPILER ${CUDAToolkit_NVCC_EXECUTABLE})
endif()
if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES)
  set(CMAKE_CUDA_ARCHITECTURES 80-real 90)  # 90 brings its PTX, for newer chips
endif()
set(CMAKE_CUDA_STANDARD 17)
if(CCACHE AND NOT CMAKE_CUDA_COMPILER_LAUNCHER)
  set(CMAKE_CUDA_COMPILER_LAUNCHER ${CCACHE})
endif()
enable_language(CUDA)

set(SWITCHYARD_CUDA_KERNELS attention.cu digest.cu gate.cu optimizer.cu gemm.cu planning.cu
                            rows.cu)
list(TRANSFORM SWITCHYARD_CUDA_KERNELS PREPEND ${PROJECT_SOURCE_DIR}/kernels/cuda/)

function(switchyard_cuda_options target)
  set_target_properties(${target} PROPERTIES CXX_VISIBILITY_PRESET hidden CUDA_VISIBILITY_PRESET hidden)
  target_include_directories(${target} PRIVATE ${PROJECT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/src)
  target_include_directories(${target} SYSTEM PRIVATE ${CUDAToolkit_INCLUDE_DIRS} ${NCCL_INCLUDE_DIR})
  # Neither compiler may fuse a multiply and an add by itself, so a body is bitwise identical on both.
  target_compile_options(${target} PRIVATE
    "$<$<COMPILE_LANGUAGE:CXX>:-ffp-contract=off;-fno-strict-aliasing>"
    "$<$<COMPILE_LANGUAGE:CUDA>:--fmad=false;--extended-lambda;--expt-relaxed-constexpr;-lineinfo>"
    "$<$<AND:$<COMPILE_LANGUAGE:CUDA>,$<BOOL:${SWITCHYARD_WERROR}>>:-Werror=all-warnings>")
endfunction()

# Its instructions exist only in sm_90a, whatever the other kernels are built for.
add_library(switchyard_hopper OBJECT ${PROJECT_SOURCE_DIR}/kernels/cuda/hopper_gemm.cu)
switchyard_cuda_options(switchyard_hopper)
set_target_properties(switchyard_hopper PROPERTIES CUDA_ARCHITECTURES OFF)
target_compile_options(switchyard_hopper PRIVATE -gencode=arch=compute_90a,code=sm_90a)

# The module libswitchyard_cuda.so in a folder, short of the libraries that it calls.
function(switchyard_cuda_module target folder)
  set(sources kernels/tensor.cpp kernels/cuda/backend.cpp kernels/cuda/blas.cpp
              kernels/cuda/stream.cpp src/comm/nccl.cpp src/gpu/module.cpp)
  list(TRANSFORM sources PREPEND ${PROJECT_SOURCE_DIR}/)
  add_library(${target} MODULE ${sources} ${SWITCHYARD_CUDA_KERNELS})
  set_target_properties(${target} PROPERTIES OUTPUT_NAME switchyard_cuda LIBRARY_OUTPUT_DIRECTORY ${folder})
  switchyard_cuda_options(${target})
  target_link_libraries(${target} PRIVATE ${CMAKE_DL_LIBS})
endfunction()
