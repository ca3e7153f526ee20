#pragma once

#include <string>
#include <vector>

namespace switchyard {

/// Remarks on input files. One that holds for many files or lines is said once.
class FileNotes {
 public:
  /// `place` is a file, or a line of one. Texts that differ only in their numbers are one remark.
  void add(const std::string& place, const std::string& text);
  /// "a.log:7: <text> (likewise in 2 more places)".
  [[nodiscard]] std::vector<std::string> lines() const;

 private:
  struct Remark {
    std::string wording, first;
    std::int64_t more = 0;
  };
  std::vector<Remark> remarks_;
};

}  // namespace switchyard
