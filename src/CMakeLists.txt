# The folders, in order. Each may include only those before it, which tests/test_layout.py checks.
# docs/architecture.md says what each is for.

switchyard_ship(topologies_source topologies)
switchyard_ship(devices_source devices)
switchyard_ship(libraries_source libraries)
switchyard_ship(presets_source presets)
switchyard_ship(experiments_source experiments)
# The hash is in the source, so that a changed trace is assembled again.
set(granite ${PROJECT_SOURCE_DIR}/traces/granite.h5)
file(SHA256 ${granite} granite_hash)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${granite})
set(traces_source ${CMAKE_CURRENT_BINARY_DIR}/shipped_traces.cpp)
configure_file(${PROJECT_SOURCE_DIR}/cmake/shipped_trace.cpp.in ${traces_source} @ONLY)

# Looked up at every build, so that a result never names an older commit than the one that made it.
set(version_source ${CMAKE_CURRENT_BINARY_DIR}/version.cpp)
add_custom_target(switchyard_version
  COMMAND ${CMAKE_COMMAND} -D root=${PROJECT_SOURCE_DIR} -D output=${version_source}
          -D version=${PROJECT_VERSION}
          -D "compiler=${CMAKE_CXX_COMPILER_ID} ${CMAKE_CXX_COMPILER_VERSION}"
          -P ${PROJECT_SOURCE_DIR}/cmake/version.cmake
  BYPRODUCTS ${version_source} VERBATIM)
set_source_files_properties(${version_source} PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)

set(earlier_folders switchyard_options switchyard_kernels)
set(json nlohmann_json::nlohmann_json)

switchyard_folder(core BARE NOT_BARE constants.cpp files.cpp hash.cpp ledger.cpp text.cpp toml.cpp
  toml_limits.cpp units.cpp
  LINKS tomlplusplus::tomlplusplus PkgConfig::xxhash)
switchyard_folder(architecture BARE COLD)
switchyard_folder(device SOURCES ${devices_source})
switchyard_folder(topology SOURCES ${topologies_source} ${libraries_source})
switchyard_folder(routing BARE)
switchyard_folder(placement BARE)
switchyard_folder(network)
switchyard_folder(plan BARE NOT_BARE profile.cpp tally.cpp)
switchyard_folder(cost)
switchyard_folder(simulator)
switchyard_folder(comm BARE EXCEPT mpi.cpp mpi_exchange.cpp mpi_world.cpp nccl.cpp)
switchyard_folder(gpu BARE EXCEPT module.cpp)
switchyard_folder(routers BARE)
switchyard_folder(layer BARE)
switchyard_folder(model BARE)
switchyard_folder(store SOURCES ${traces_source}
  LINKS PkgConfig::libdeflate ${HDF5_C_HL_LIBRARIES} ${HDF5_C_LIBRARIES})
switchyard_folder(formats
  LINKS ${json} Iconv::Iconv PkgConfig::pcre2 PkgConfig::sentencepiece PkgConfig::utf8proc
        PkgConfig::yaml ZLIB::ZLIB)
switchyard_folder(timings COLD)
switchyard_folder(captures LINKS ${json} PkgConfig::yaml)
switchyard_folder(families COLD LINKS ${json})
switchyard_folder(released COLD LINKS ${json})
switchyard_folder(data COLD)
switchyard_folder(config COLD SOURCES ${presets_source} ${experiments_source} ${version_source})
switchyard_folder(checkpoint)
switchyard_folder(experiment COLD)
switchyard_folder(sources)
switchyard_folder(record)
switchyard_folder(evaluation LINKS ${json})
switchyard_folder(run COLD)
switchyard_folder(analysis COLD LINKS ${json})
switchyard_folder(validation LINKS PkgConfig::cminpack)
switchyard_folder(tools COLD)
switchyard_folder(render COLD LINKS ${json})
switchyard_folder(cli COLD EXCEPT main.cpp
  LINKS ${json} Boost::program_options switchyard_mpi)
switchyard_folder(api COLD WHOLE LINKS ${json})

target_link_libraries(switchyard_gpu PRIVATE ${CMAKE_DL_LIBS})
if(SWITCHYARD_HAS_CUDA)
  switchyard_cuda_module(switchyard_cuda ${PROJECT_BINARY_DIR})
  set(fused_attention ${PROJECT_SOURCE_DIR}/kernels/cuda/fused_attention.cu)
  target_sources(switchyard_cuda PRIVATE ${fused_attention})
  set_source_files_properties(${fused_attention} PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
  target_link_libraries(switchyard_cuda PRIVATE
    switchyard_hopper CUDA::cublas CUDA::cudart_static ${NCCL_LIBRARY})
  set_target_properties(switchyard_cuda PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
endif()
if(SWITCHYARD_BARE)
  return()
endif()

target_link_libraries(switchyard_core PUBLIC fmt::fmt)
target_include_directories(switchyard_store SYSTEM PRIVATE ${HDF5_C_INCLUDE_DIRS})
add_dependencies(switchyard_config switchyard_version)

# Apart from comm, so that what runs in one process needs no MPI.
add_library(switchyard_mpi STATIC comm/mpi.cpp comm/mpi_exchange.cpp comm/mpi_world.cpp)
target_link_libraries(switchyard_mpi PUBLIC switchyard_comm PRIVATE MPI::MPI_CXX)

switchyard_lint_together(lint_source ${folder_targets} switchyard_mpi)

# The run paths are where the CUDA module is looked for.
add_executable(switchyard cli/main.cpp)
target_link_libraries(switchyard PRIVATE switchyard_api)
set_target_properties(switchyard PROPERTIES
  RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR} BUILD_RPATH $ORIGIN
  INSTALL_RPATH $ORIGIN/../lib/switchyard INSTALL_RPATH_USE_LINK_PATH ON)
if(SWITCHYARD_HAS_CUDA)
  add_dependencies(switchyard switchyard_cuda)
endif()

# The same code for other programs and for Python. It shows only include/, so they need none of its dependencies.
add_library(switchyard_shared SHARED)
target_link_libraries(switchyard_shared PRIVATE switchyard_api)
target_include_directories(switchyard_shared INTERFACE $<INSTALL_INTERFACE:include>)
target_compile_features(switchyard_shared INTERFACE cxx_std_20)
set_target_properties(switchyard_shared PROPERTIES
  OUTPUT_NAME switchyard EXPORT_NAME switchyard VERSION ${PROJECT_VERSION} SOVERSION 0
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR} BUILD_RPATH $ORIGIN
  INSTALL_RPATH $ORIGIN/switchyard INSTALL_RPATH_USE_LINK_PATH ON)
add_dependencies(switchyard switchyard_shared)
