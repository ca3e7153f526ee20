#pragma once

#include <map>
#include <string>

#include "formats/text_table.h"
#include "network/even_pattern.h"

namespace switchyard {

/// The lines of an nccl-tests header that say where each rank runs:
/// `Rank 8 [Group 0] Pid 71 on HOST device 0 [BUS] NAME`.
class RankList {
 public:
  /// The rank's number, if `words` are such a line.
  [[nodiscard]] static std::optional<std::int32_t> rank_in(const Cells& words);
  void add(const Cells& words);
  [[nodiscard]] bool empty() const { return ranks_.empty(); }

  /// The ranks in the group of the first, whose times the log gives; 0 if none is listed.
  [[nodiscard]] std::int32_t group_size() const;
  /// For rows of so many ranks.
  [[nodiscard]] HostLayout layout(std::int32_t ranks) const;

 private:
  struct Listed {
    std::string group, host;
    std::string device;  ///< its number and its bus id: either alone may be the same for all
  };

  [[nodiscard]] HostLayout complete_layout() const;
  [[nodiscard]] std::int32_t block_size(std::int32_t ranks) const;

  std::map<std::int32_t, Listed> ranks_;
};

}  // namespace switchyard
