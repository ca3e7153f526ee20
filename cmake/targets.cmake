add_library(switchyard_options INTERFACE)
target_include_directories(switchyard_options INTERFACE
  ${PROJECT_SOURCE_DIR}/src ${PROJECT_SOURCE_DIR}/include)
# Compilers may otherwise fuse a·b + c on some processors and not on others.
target_compile_options(switchyard_options INTERFACE -ffp-contract=off)

# For code in which no run spends its time: it compiles much faster at a lower level, and its
# results are bitwise identical.
function(switchyard_optimise_less target level)
  target_compile_options(${target} PRIVATE $<$<CONFIG:Release>:${level}>)
endfunction()

# The library switchyard_<name>, of the sources in src/<name>. It links to the folder that was
# declared before it, and so to all earlier ones.
#   COLD     no run spends its time here
#   BARE     the bare build has this folder too, but for the sources under NOT_BARE
#   WHOLE    all of it is linked, even what the program never calls
#   EXCEPT   sources that belong to another target
#   SOURCES  generated ones
#   LINKS    other libraries
function(switchyard_folder name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "COLD;BARE;WHOLE" "" "NOT_BARE;EXCEPT;SOURCES;LINKS")
  if(SWITCHYARD_BARE)
    if(NOT arg_BARE)
      return()
    endif()
    list(APPEND arg_EXCEPT ${arg_NOT_BARE})
    set(arg_LINKS "")
  endif()
  file(GLOB sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} ${name}/*.cpp)
  list(TRANSFORM arg_EXCEPT PREPEND ${name}/)
  list(REMOVE_ITEM sources ${arg_EXCEPT} "")
  set(kind STATIC)
  if(arg_WHOLE)
    set(kind OBJECT)
  endif()
  add_library(switchyard_${name} ${kind} ${sources} ${arg_SOURCES})
  target_link_libraries(switchyard_${name} PUBLIC ${earlier_folders} PRIVATE ${arg_LINKS})
  if(arg_COLD)
    switchyard_optimise_less(switchyard_${name} -O1)
  endif()
  set(earlier_folders switchyard_${name} PARENT_SCOPE)
  set(folder_targets ${folder_targets} switchyard_${name} PARENT_SCOPE)
endfunction()

# clang-tidy spends most of its time in library headers. So compile_commands.json has these targets'
# sources as one unit, which nothing builds, and it reads those headers once.
function(switchyard_lint_together name)
  if(SWITCHYARD_BARE OR NOT SWITCHYARD_TESTS OR NOT CMAKE_UNITY_BUILD)
    return()
  endif()
  add_library(${name} OBJECT EXCLUDE_FROM_ALL)
  foreach(target IN LISTS ARGN)
    get_target_property(folder ${target} SOURCE_DIR)
    get_target_property(sources ${target} SOURCES)
    list(FILTER sources EXCLUDE REGEX "^/")  # the generated ones
    list(TRANSFORM sources PREPEND ${folder}/)
    target_sources(${name} PRIVATE ${sources})
    target_include_directories(${name} SYSTEM PRIVATE
      $<FILTER:$<TARGET_PROPERTY:${target},INCLUDE_DIRECTORIES>,EXCLUDE,^${PROJECT_SOURCE_DIR}>)
    target_compile_definitions(${name} PRIVATE $<TARGET_PROPERTY:${target},COMPILE_DEFINITIONS>)
    set_target_properties(${target} PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
  endforeach()
  foreach(folder IN ITEMS . src include tests)
    target_include_directories(${name} PRIVATE ${PROJECT_SOURCE_DIR}/${folder})
  endforeach()
endfunction()

# Writes a source that defines shipped_<folder>(), with the text of each TOML file in that folder,
# so that the program finds them by name wherever it runs.
function(switchyard_ship source_variable folder)
  file(GLOB files CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/${folder}/*.toml)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${files})
  set(entries "")
  foreach(file IN LISTS files)
    get_filename_component(name ${file} NAME_WLE)
    file(READ ${file} text)
    string(REPLACE "\"../out/" "\"out/" text "${text}")  # its paths count from the working folder
    string(APPEND entries "{\"${name}\", R\"shipped(${text})shipped\"},\n")
  endforeach()
  set(source ${CMAKE_CURRENT_BINARY_DIR}/shipped_${folder}.cpp)
  configure_file(${PROJECT_SOURCE_DIR}/cmake/shipped.cpp.in ${source} @ONLY)
  set(${source_variable} ${source} PARENT_SCOPE)
endfunction()
