#pragma once

namespace switchyard {

/// What this program was built from.
struct Build {
  const char* version;
  const char* commit;  ///< ends in "-dirty" if the tree had changes
  const char* compiler;
};

extern const Build kBuild;

}  // namespace switchyard
