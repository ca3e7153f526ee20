# These need neither GoogleTest nor MPI, so the bare build has them too.

# The module's own sources, compiled for the host, on the simulated GPU.
switchyard_cuda_module(simulated_gpu ${PROJECT_BINARY_DIR}/simulated)
set_source_files_properties(${SWITCHYARD_CUDA_KERNELS} PROPERTIES LANGUAGE CXX)
target_sources(simulated_gpu PRIVATE
  absent_kernels.cpp simulated_cublas.cpp simulated_nccl.cpp simulated_runtime.cpp)
target_include_directories(simulated_gpu PRIVATE ..)
# A GPU faults on a misaligned access.
target_compile_options(simulated_gpu PRIVATE -O2 -fsanitize=alignment -fsanitize-undefined-trap-on-error)
target_link_options(simulated_gpu PRIVATE LINKER:--no-undefined)

foreach(program parity.cpp ${PROJECT_SOURCE_DIR}/benchmarks/layer_times.cpp
                ${PROJECT_SOURCE_DIR}/benchmarks/kernel_times.cpp)
  get_filename_component(name ${program} NAME_WLE)
  add_executable(gpu_${name} ${program})
  target_link_libraries(gpu_${name} PRIVATE switchyard_test_cases)
  switchyard_optimise_less(gpu_${name} -O1)
  set_target_properties(gpu_${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
endforeach()
target_sources(gpu_parity PRIVATE kernel_cases.cpp)
