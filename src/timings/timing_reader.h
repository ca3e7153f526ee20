#pragma once

#include <memory>

#include "timings/measurements.h"

namespace switchyard {

/// A note on a run that its own program found at fault.
inline constexpr const char* kFailedCheck =
    "the run's check of its data failed, so its times may not be those of a working all-to-all";

/// Of one file.
inline constexpr std::size_t kMaxMeasurements = 20'000;

/// Reads one format, and finds nothing in the files of the others.
class TimingReader {
 public:
  TimingReader(const std::filesystem::path& file, FileNotes& notes)
      : file_(file.string()), series_(file.stem().string()), notes_(notes) {}
  TimingReader(const TimingReader&) = delete;
  TimingReader& operator=(const TimingReader&) = delete;
  virtual ~TimingReader() = default;

  virtual void read(std::string_view line, const std::string& where) = 0;
  /// After the last line.
  virtual void finish() {}

  std::vector<Measurement> points;
  std::string why_none;  ///< a message, if something like its format was passed over

 protected:
  /// Refuses a file of which so many rows are held.
  void check_rows(std::size_t rows) const;

  std::string file_, series_;
  FileNotes& notes_;
};

[[nodiscard]] std::unique_ptr<TimingReader> table_reader(const std::filesystem::path& file,
                                                         FileNotes& notes);
[[nodiscard]] std::unique_ptr<TimingReader> nccl_reader(const std::filesystem::path& file,
                                                        FileNotes& notes);
[[nodiscard]] std::unique_ptr<TimingReader> osu_reader(const std::filesystem::path& file,
                                                       std::int32_t ranks, FileNotes& notes);

}  // namespace switchyard
