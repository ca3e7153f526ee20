find_package(benchmark CONFIG REQUIRED)
find_package(hwy CONFIG REQUIRED)

add_executable(kernel_benchmark kernels.cpp)
target_link_libraries(kernel_benchmark PRIVATE switchyard_kernels benchmark::benchmark_main hwy::hwy)
target_compile_options(kernel_benchmark PRIVATE -march=native)

add_executable(peak_benchmark peak.cpp)
target_link_libraries(peak_benchmark PRIVATE switchyard_kernels hwy::hwy)
target_compile_options(peak_benchmark PRIVATE -march=native)

add_executable(bandwidth_benchmark bandwidth.cpp)
target_link_libraries(bandwidth_benchmark PRIVATE switchyard_kernels hwy::hwy)
target_compile_options(bandwidth_benchmark PRIVATE -march=native)

add_executable(exchange_benchmark exchange.cpp)
target_link_libraries(exchange_benchmark PRIVATE switchyard_mpi MPI::MPI_CXX)

pkg_check_modules(simgrid REQUIRED IMPORTED_TARGET simgrid)
add_executable(simgrid_peer simgrid_peer.cpp)
target_link_libraries(simgrid_peer PRIVATE PkgConfig::simgrid)
