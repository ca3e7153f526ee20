#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "core/progress.h"
#include "kernels/threads.h"

namespace switchyard {

/// A kind of text, and the files that hold it.
struct Domain {
  std::string name;
  std::vector<std::filesystem::path> files;
};

/// From words such as "code=src" and "notes.jsonl". A folder's files count, but for an earlier
/// corpus that is the `output`.
[[nodiscard]] std::vector<Domain> domains_of(const std::vector<std::string>& operands,
                                             const std::filesystem::path& output);

struct CorpusRequest {
  std::vector<Domain> domains;
  std::filesystem::path output;
  bool replace = false;
  std::int32_t vocabulary = 0;
  std::optional<std::filesystem::path> tokenizer;  ///< in place of learning one
  double held_out = 0;                             ///< the share of documents
};

struct DomainCounts {
  std::int64_t documents = 0;
  std::int64_t tokens = 0;
  std::int64_t held_out_documents = 0;
  std::int64_t held_out_tokens = 0;
};

struct CorpusReport {
  std::int32_t vocabulary = 0;
  std::vector<DomainCounts> domains;
  bool pairs = false;
};

/// The same text gives the same file, on any number of threads. Text is streamed, never held whole.
CorpusReport build_corpus(const CorpusRequest& request, const kernels::Threads& threads,
                          const StageProgress& progress);

}  // namespace switchyard
