#include "timings/measurements.h"

#include <array>

#include "core/error.h"
#include "core/text.h"
#include "formats/text_file.h"
#include "timings/timing_reader.h"

namespace switchyard {

void TimingReader::check_rows(std::size_t rows) const {
  if (rows <= kMaxMeasurements) return;
  refuse("{}: has more than the limit of {}; give medians", file_,
         counted(kMaxMeasurements, "measurement"));
}

std::vector<Measurement> read_measurements(const std::filesystem::path& file, std::int32_t ranks,
                                           FileNotes& notes) {
  const std::array readers = {table_reader(file, notes), nccl_reader(file, notes),
                              osu_reader(file, ranks, notes)};
  const auto read = [&](std::string_view line, std::int64_t number) {
    const std::string where = fmt::format("{}:{}", file.string(), number);
    for (const auto& reader : readers) reader->read(line, where);
  };
  for_each_line(file, read, ZeroBytes::end_a_line);
  for (const auto& reader : readers) {
    reader->finish();
    if (!reader->points.empty()) return std::move(reader->points);
  }
  for (const auto& reader : readers) {
    if (!reader->why_none.empty()) refuse("{}", reader->why_none);
  }
  refuse(
      "{}: has no all-to-all times; give a log of nccl-tests' alltoall_perf or of osu_alltoall, or "
      "CSV with the columns ranks, bytes_per_rank and time_us",
      file.string());
}

}  // namespace switchyard
