switchyard_library(core SOURCES functions.cpp interrupt.cpp random.cpp PUBLIC switchyard_options)
if(NOT SWITCHYARD_BARE)
  target_sources(switchyard_core PRIVATE files.cpp hash.cpp text.cpp toml.cpp units.cpp)
  target_link_libraries(switchyard_core
    PUBLIC fmt::fmt PRIVATE tomlplusplus::tomlplusplus PkgConfig::xxhash)
endif()
