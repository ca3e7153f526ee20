#pragma once

// Arrays in NumPy's .npy files and in safetensors files, read a part at a time.

#include <filesystem>
#include <memory>
#include <span>
#include <string>
#include <vector>

namespace switchyard {

struct Array {
  enum class Kind : std::uint8_t { signed_integer, unsigned_integer, ieee_float, bfloat, other };

  std::filesystem::path file;
  std::shared_ptr<const std::string> memory = {};  ///< if set, `file` only names these bytes
  std::string name;                                ///< within a safetensors file
  Kind kind = Kind::other;
  int activation_bytes = 1;
  bool big_endian = false;
  std::int64_t offset = 0;                   ///< of its first byte
  std::vector<std::int64_t> shape, strides;  ///< strides count elements

  [[nodiscard]] bool holds_integers() const { return kind <= Kind::unsigned_integer; }
  /// The file, and the name if it has one.
  [[nodiscard]] std::string origin() const;
  /// "int16 [100, 40, 8]".
  [[nodiscard]] std::string outline() const;

  /// The same values as [document, token, layer, last]. `axes` has 'd', 't', 'l' or 'x' for each
  /// axis; those that it lacks have size 1.
  [[nodiscard]] Array arranged(std::string_view axes) const;
  /// Of an arranged array: [token, layer, last], with tokens counted through the documents.
  [[nodiscard]] std::vector<double> read(std::int64_t first, std::int64_t count) const;
  [[nodiscard]] std::int64_t size() const;
  /// Fills `out` with its values from the `first` on, in the file's order. Returns whether all are
  /// finite. Several threads may call this at once.
  bool read_floats(std::int64_t first, std::span<float> out) const;
};

/// The arrays of either kind of file, with numbers in their names in order; none for another file.
[[nodiscard]] std::vector<Array> read_arrays(const std::filesystem::path& file);

/// The contents of a .npy file. Messages call it `origin`.
[[nodiscard]] Array npy_array(std::string bytes, const std::string& origin);
/// Little-endian integers of a type such as "int32", and nothing else.
[[nodiscard]] Array bare_array(std::string bytes, std::string_view type,
                               std::vector<std::int64_t> shape, const std::string& origin);

}  // namespace switchyard
