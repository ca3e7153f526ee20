#include "formats/binary_files.h"

#include <algorithm>

#include "core/error.h"

namespace switchyard {
namespace {

using std::string_view_literals::operator""sv;

struct BinaryKind {
  std::string_view magic, what, advice;
};

constexpr std::string_view kSaveArray =
    "load it in Python, and save the array with numpy.save or a table as CSV";
constexpr std::string_view kUnpack = "only plain and gzipped files are read, so unpack it first";
constexpr std::string_view kSaveTable = "save it as CSV or JSON Lines";
constexpr std::string_view kRecode = "save it as UTF-8, or convert it with iconv";

/// These could not begin UTF-8 text, or hardly.
constexpr BinaryKind kBinaryKinds[] = {
    {"\x80\2", "a Python pickle", kSaveArray},
    {"\x80\3", "a Python pickle", kSaveArray},
    {"\x80\4", "a Python pickle", kSaveArray},
    {"\x80\5", "a Python pickle", kSaveArray},
    {"}q\0"sv, "a Python pickle", kSaveArray},
    {"]q\0"sv, "a Python pickle", kSaveArray},
    {"(dp0\n", "a Python pickle", kSaveArray},
    {"(lp0\n", "a Python pickle", kSaveArray},
    {"cnumpy.", "a Python pickle", kSaveArray},
    {"PK\3\4", "a zip archive, as .pt, .npz and .xlsx files are", kSaveArray},
    {"\x93NUMPY", "a NumPy array, not text", "if it is gzipped, unpack it first"},
    {"\x89HDF", "HDF5, not text", "if it is gzipped, unpack it first"},
    {"\x28\xB5\x2F\xFD", "packed with zstd", kUnpack},
    {"\xFD\x37zXZ", "packed with xz", kUnpack},
    {"\x04\x22\x4D\x18", "packed with lz4", kUnpack},
    {"BZh91AY&SY", "packed with bzip2", kUnpack},
    {"PAR1\x15", "a Parquet file", kSaveTable},
    {"ARROW1\0"sv, "an Arrow file", kSaveTable},
    {"SQLite format 3\0"sv, "an SQLite database", kSaveTable},
    {"\xD0\xCF\x11\xE0", "an Excel workbook", kSaveTable},
    {"\xFF\xFE", "UTF-16 text", kRecode},
    {"\xFE\xFF", "UTF-16 text", kRecode}};

/// Without a byte order mark, every other byte of its ASCII is zero.
bool is_wide_text(std::string_view start) {
  start = start.substr(0, 32);
  for (std::size_t i = 1; i < start.size(); ++i) {
    const auto letter = static_cast<unsigned char>(start[i] | start[i - 1]);
    if ((start[i] == 0) == (start[i - 1] == 0) || letter < '\t' || letter > '~') return false;
  }
  return start.size() >= 4;
}

}  // namespace

void refuse_known_binary(const std::filesystem::path& file, std::string_view start) {
  if (start.starts_with("PK\3\4") && start.substr(0, 300).find("data.pkl") != start.npos) {
    refuse(
        "{}: is a pickle from torch.save; {}. Of SGLang's recorder, that is "
        "torch.load(FILE)[\"logical_count\"].cpu()",
        file.string(), kSaveArray);
  }
  for (const BinaryKind& kind : kBinaryKinds) {
    if (start.starts_with(kind.magic))
      refuse("{}: is {}; {}", file.string(), kind.what, kind.advice);
  }
  if (is_wide_text(start)) refuse("{}: is UTF-16 text; {}", file.string(), kRecode);
  if (start.size() > 512 && start.substr(257).starts_with("ustar") && start[99] == '\0')
    refuse("{}: is a tar archive; {}", file.string(), kUnpack);
}

}  // namespace switchyard
