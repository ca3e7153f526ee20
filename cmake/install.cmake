# What `cmake --install` puts under its prefix, and a wheel into its environment.
if(SKBUILD)
  set(root ${SKBUILD_DATA_DIR}/)
  install(TARGETS switchyard DESTINATION ${SKBUILD_SCRIPTS_DIR})
  # A wheel holds no links, so the library goes under the one name that Python loads.
  set_target_properties(switchyard_shared PROPERTIES VERSION 0)
  install(TARGETS switchyard_shared LIBRARY DESTINATION ${root}lib NAMELINK_SKIP)
else()
  set(root "")
  install(TARGETS switchyard DESTINATION bin)
  install(DIRECTORY python/switchyard DESTINATION share/switchyard/python
    PATTERN __pycache__ EXCLUDE)

  install(TARGETS switchyard_shared EXPORT switchyard DESTINATION lib)
  install(DIRECTORY include/ DESTINATION include)
  install(EXPORT switchyard NAMESPACE switchyard:: FILE switchyardConfig.cmake
    DESTINATION lib/cmake/switchyard)
  include(CMakePackageConfigHelpers)
  write_basic_package_version_file(switchyardConfigVersion.cmake COMPATIBILITY AnyNewerVersion)
  install(FILES ${PROJECT_BINARY_DIR}/switchyardConfigVersion.cmake DESTINATION lib/cmake/switchyard)
endif()

if(SWITCHYARD_HAS_CUDA)
  install(TARGETS switchyard_cuda DESTINATION ${root}lib/switchyard)
endif()
install(DIRECTORY devices experiments libraries presets topologies DESTINATION ${root}share/switchyard
  FILES_MATCHING PATTERN *.toml PATTERN __pycache__ EXCLUDE)
install(FILES scripts/completion.bash DESTINATION ${root}share/bash-completion/completions
  RENAME switchyard)
