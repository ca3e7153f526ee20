#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <variant>
#include <vector>

#include "store/input.h"
#include "store/output.h"
#include "store/schema.h"

namespace switchyard {

using Shape64 = std::vector<std::int64_t>;

/// A box within a dataset.
struct Slab {
  Shape64 start;
  Shape64 count;

  [[nodiscard]] std::int64_t size() const;
};

using Attributes = std::map<std::string, std::variant<std::string, std::int64_t>>;

template <class T>
inline constexpr Type type_of = std::is_same_v<T, double>         ? Type::float64
                                : std::is_same_v<T, float>        ? Type::float32
                                : std::is_same_v<T, std::int64_t> ? Type::int64
                                : sizeof(T) == 4                  ? Type::int32
                                                                  : Type::byte;

/// The most values in a chunk of a compressed dataset, which is the quickest piece to read.
inline constexpr std::int64_t kChunkElements = 1 << 16;

/// An HDF5 file of numeric datasets. Any thread may use it; calls take turns.
class File {
 public:
  enum class Layout : std::uint8_t {
    allocated,  ///< contiguous and filled with NaN or −1, so that writing changes no metadata
    unfilled,   ///< contiguous; the writer must write every value
    compressed,
  };

  /// Opens for reading, and refuses a damaged file. `kind` says in messages what it should have
  /// been. A read fails if a pinned input has changed since.
  File(const Input& input, const std::string& kind);
  /// Creates, in the 1.8 format. The same contents give the same bytes: no time is stored.
  File(const StagedFile& staged, const Schema& schema, const Attributes& attributes, Layout layout);
  File(File&&) noexcept;
  File& operator=(File&&) noexcept;
  ~File();

  [[nodiscard]] const std::string& name() const;
  /// Whether it had a checksum coming, or had one, and has none: its writer was killed or is still
  /// at it, or another program has edited it.
  [[nodiscard]] bool lacks_seal() const;
  [[nodiscard]] bool has(const std::string& dataset) const;
  [[nodiscard]] Shape64 shape(const std::string& dataset) const;
  [[nodiscard]] bool holds_integers(const std::string& dataset) const;
  [[nodiscard]] std::vector<std::string> labels(const std::string& dataset) const;

  /// Whether both files store a compressed dataset as the same bytes, which is quick to tell. If
  /// not, the values may still be the same.
  [[nodiscard]] bool has_same_chunks(const File& other, const std::string& dataset) const;

  /// The paths of all that are not an axis's coordinates.
  [[nodiscard]] std::vector<std::string> datasets() const;
  [[nodiscard]] std::string axis_name(const std::string& dataset, std::size_t axis) const;

  /// A root attribute, if there is one of that type.
  [[nodiscard]] std::optional<std::string> text(const std::string& attribute) const;
  [[nodiscard]] std::optional<std::int64_t> integer(const std::string& attribute) const;
  /// Refuses a file without it.
  [[nodiscard]] std::string required(const std::string& attribute) const;
  /// Refuses a file of another `format`, or of a later version. `advice` says what would work.
  void expect_format(const std::string& format, std::int64_t version,
                     const std::string& advice) const;

  /// All of a dataset whose leading indices are `at`.
  [[nodiscard]] Slab slab(const std::string& dataset, const Shape64& at = {}) const;

  template <class T>
  void read_into(std::vector<T>& values, const std::string& dataset, const Slab& box) const {
    values.resize(box.size());
    read_raw(dataset, box, type_of<T>, values.data());
  }
  template <class T>
  [[nodiscard]] std::vector<T> read(const std::string& dataset, const Slab& box) const {
    std::vector<T> values;
    read_into(values, dataset, box);
    return values;
  }
  template <class T>
  [[nodiscard]] std::vector<T> read_at(const std::string& dataset, const Shape64& at = {}) const {
    return read<T>(dataset, slab(dataset, at));
  }
  [[nodiscard]] std::string read_bytes(const std::string& dataset) const {
    const auto bytes = read_at<char>(dataset);
    return {bytes.begin(), bytes.end()};
  }

  /// Writes at the leading indices `at`, and along the next axis from `first`.
  template <class T>
  void write(const std::string& dataset, const Shape64& at, std::span<const T> values,
             std::int64_t first = 0) {
    write_raw(dataset, run(dataset, at, first, std::ssize(values)), type_of<T>, values.data());
  }
  template <class T>
  void write_one(const std::string& dataset, const Shape64& at, T value) {
    write<T>(dataset, at, {&value, 1});
  }
  /// Copies the box that starts at the origin and has the given `count`.
  void copy(const File& from, const Dataset& dataset, const Shape64& count, int threads = 1);

  void flush();
  /// Closes a written file, and appends its checksum. Unlike the destructor, reports a failure.
  void close();

 private:
  struct Open;

  [[nodiscard]] Slab run(const std::string& dataset, const Shape64& at, std::int64_t first,
                         std::int64_t values) const;
  void read_raw(const std::string& dataset, const Slab& box, Type type, void* out) const;
  void write_raw(const std::string& dataset, const Slab& box, Type type, const void* values);

  std::unique_ptr<Open> open_;
};

/// Whether the file starts as an HDF5 file does.
[[nodiscard]] bool is_hdf5(const std::filesystem::path& path);

}  // namespace switchyard
