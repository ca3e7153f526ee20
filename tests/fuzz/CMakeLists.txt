# Without libFuzzer it is only compiled, so that it keeps up with the parsers.
add_library(parser_fuzz_target OBJECT parsers.cpp)
target_link_libraries(parser_fuzz_target PUBLIC switchyard_validation)
switchyard_optimise_less(parser_fuzz_target -O0)
if(SWITCHYARD_FUZZ)
  add_executable(fuzz_parsers)
  target_link_libraries(fuzz_parsers PRIVATE parser_fuzz_target)
  target_link_options(fuzz_parsers PRIVATE -fsanitize=fuzzer)
endif()
