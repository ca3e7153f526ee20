# Writes `output` with the version, commit and compiler, and leaves it alone if they are the same.
set(commit "unknown")
if(EXISTS ${root}/.git)
  execute_process(COMMAND git -C ${root} describe --always --dirty --abbrev=40 --exclude=*
                  OUTPUT_VARIABLE found OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
  if(found)
    set(commit ${found})
  endif()
endif()
file(CONFIGURE OUTPUT ${output} @ONLY CONTENT [[
#include "config/version.h"

const switchyard::Build switchyard::kBuild{"@version@", "@commit@", "@compiler@"};
]])
