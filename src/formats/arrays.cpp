#include "formats/arrays.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/mman.h>
#include <unistd.h>

#include <bit>
#include <charconv>
#include <cmath>
#include <cstring>
#include <numeric>

#include "core/blocks.h"
#include "core/files.h"
#include "formats/binary_files.h"
#include "formats/json.h"
#include "kernels/scalar.h"

namespace switchyard {
namespace {

constexpr std::int64_t kMostHeader = 100'000'000;  // safetensors' own limit
constexpr std::size_t kMostAxes = 32;

std::uint64_t word_at(const char* bytes, int size, bool big_endian = false) {
  std::uint64_t word = 0;
  for (int i = 0; i < size; ++i)
    word = word << 8 | static_cast<unsigned char>(bytes[big_endian ? i : size - 1 - i]);
  return word;
}

double half_value(std::uint64_t bits) {
  const int exponent = static_cast<int>(bits >> 10 & 31);
  const auto fraction = static_cast<double>(bits & 1023);
  const double size = exponent == 31  ? (fraction > 0 ? NAN : INFINITY)
                      : exponent == 0 ? std::ldexp(fraction, -24)
                                      : std::ldexp(1024 + fraction, exponent - 25);
  return bits >> 15 != 0 ? -size : size;
}

double value_at(const Array& array, const char* bytes) {
  const std::uint64_t word = word_at(bytes, array.activation_bytes, array.big_endian);
  const int unused = 64 - 8 * array.activation_bytes;
  if (array.kind == Array::Kind::signed_integer)
    return static_cast<double>(static_cast<std::int64_t>(word << unused) >> unused);
  if (array.kind == Array::Kind::unsigned_integer) return static_cast<double>(word);
  if (array.kind == Array::Kind::bfloat) return std::bit_cast<float>(std::uint32_t(word) << 16);
  if (array.activation_bytes == 2) return half_value(word);
  return array.activation_bytes == 4 ? std::bit_cast<float>(std::uint32_t(word))
                                     : std::bit_cast<double>(word);
}

/// `letter` is NumPy's.
void set_type(Array& array, char letter, std::string_view size, int per_byte) {
  using enum Array::Kind;
  for (const int bytes : {1, 2, 4, 8}) {
    if (size != std::to_string(bytes * per_byte)) continue;
    array.activation_bytes = bytes;
    array.kind = letter == 'i'                ? signed_integer
                 : letter == 'u'              ? unsigned_integer
                 : letter == 'f' && bytes > 1 ? ieee_float
                                              : other;
  }
}

Array array_of(const std::filesystem::path& file, std::shared_ptr<const std::string> memory = {}) {
  return {.file = file, .memory = std::move(memory), .name = {}, .shape = {}, .strides = {}};
}

std::int64_t stored_size(const Array& array) {
  return static_cast<std::int64_t>(array.memory ? array.memory->size() : file_size(array.file));
}

/// Sets the strides, and refuses an array that the file does not hold. Returns its bytes.
std::int64_t lay_out(Array& array, bool fortran_order) {
  const std::int64_t file_size = stored_size(array);
  double bytes = array.activation_bytes;
  for (const std::int64_t size : array.shape) bytes *= static_cast<double>(size);
  if (array.shape.size() > kMostAxes || bytes > static_cast<double>(file_size - array.offset)) {
    refuse("{}: is cut off: {} needs {:.0f} bytes from byte {} on, but the file has {}",
           array.origin(), array.outline(), bytes, array.offset, file_size);
  }
  array.strides.assign(array.shape.size(), 0);
  std::int64_t stride = bytes > 0 ? 1 : 0;
  for (std::size_t i = 0; i < array.shape.size(); ++i) {
    const std::size_t axis = fortran_order ? i : array.shape.size() - 1 - i;
    array.strides[axis] = std::exchange(stride, stride * array.shape[axis]);
  }
  return static_cast<std::int64_t>(bytes);
}

std::string header_of(const Array& array, std::int64_t first, std::uint64_t size) {
  const std::filesystem::path& file = array.file;
  if (size > kMostHeader || std::cmp_greater(first + size, stored_size(array)))
    refuse("{}: is cut off or damaged: its header has {} bytes", file.string(), size);
  if (array.memory) return array.memory->substr(first, size);
  std::string header(size, '\0');
  open_input(file).seekg(first).read(header.data(), std::ssize(header));
  return header;
}

/// The header is a Python dictionary, with the keys descr, fortran_order and shape.
Array read_npy(Array array, std::string_view start) {
  const std::filesystem::path& file = array.file;
  const int length_bytes = start[6] == 1 ? 2 : 4;
  if (start[6] < 1 || start[6] > 3)
    refuse("{}: is a .npy file of version {}, not of 1, 2 or 3", file.string(), int{start[6]});
  const std::string header = header_of(array, 8 + length_bytes, word_at(&start[8], length_bytes));
  const auto entry = [&](const std::string& key, char open, char close) {
    const std::size_t first = header.find(open, header.find(':', header.find("'" + key + "'")));
    const std::size_t end = first == std::string::npos ? first : header.find(close, first + 1);
    if (end == std::string::npos) refuse("{}: is damaged: its header lacks {}", file.string(), key);
    return trimmed(std::string_view(header).substr(first + 1, end - first - 1));
  };
  array.offset = 8 + length_bytes + std::ssize(header);
  const std::string_view type = entry("descr", '\'', '\'');
  if (type.size() > 2 && header.find('[') == std::string::npos)
    set_type(array, type[1], type.substr(2), 1);
  if (array.kind == Array::Kind::other) {
    refuse("{}: holds \"{}\", not plain integers or floats; save one such array with numpy.save",
           file.string(), type.substr(0, 40));
  }
  array.big_endian = type[0] == '>';
  for (std::string_view rest = entry("shape", '(', ')'); !rest.empty();) {
    std::int64_t& size = array.shape.emplace_back();
    if (std::from_chars(rest.begin(), rest.end(), size).ec != std::errc{} || size < 0)
      refuse("{}: is damaged: its shape is not a list of sizes", file.string());
    rest = trimmed(rest.substr(std::min(rest.find(','), rest.size() - 1) + 1));
  }
  const std::int64_t end =
      array.offset + lay_out(array, entry("fortran_order", ':', ',') == "True");
  if (end < stored_size(array)) {
    refuse("{}: goes on after its array, at byte {}; save each array to a file of its own",
           file.string(), end);
  }
  return array;
}

std::vector<Array> read_safetensors(const std::filesystem::path& file, std::string_view start) {
  const std::string text = header_of(array_of(file), 8, word_at(&start.front(), 8));
  const nlohmann::json header = parse_json(text, file.string(), "has a damaged header");
  std::vector<Array> arrays;
  for (const auto& item : header.items()) {
    const std::string& name = item.key();
    const nlohmann::json& entry = item.value();
    if (name == "__metadata__") continue;
    Array array{.file = file, .name = name, .shape = {}, .strides = {}};
    const auto sizes = [&](const char* key) {
      const bool there = entry.contains(key) && entry[key].is_array();
      if (!there || !std::ranges::all_of(entry[key], [](auto& n) { return is_whole(n, 0, 1e15); }))
        refuse("{}: is damaged: its {} is not a list of sizes", array.origin(), key);
      return entry[key].get<std::vector<std::int64_t>>();
    };
    array.shape = sizes("shape");
    const std::vector<std::int64_t> range = sizes("data_offsets");
    const std::string type = entry.contains("dtype") && entry["dtype"].is_string()
                                 ? folded(std::string(entry["dtype"]))
                                 : "";
    if (!type.empty()) set_type(array, type[0], std::string_view(type).substr(1), 8);
    if (type == "bf16") array.kind = Array::Kind::bfloat, array.activation_bytes = 2;
    array.offset = 8 + std::ssize(text) + (range.empty() ? 0 : range[0]);
    if (array.kind != Array::Kind::other &&
        (range.size() != 2 || lay_out(array, false) != range[1] - range[0]))
      refuse("{}: is damaged: its data_offsets do not fit {}", array.origin(), array.outline());
    arrays.push_back(std::move(array));
  }
  if (arrays.empty()) refuse("{}: holds no tensor", file.string());
  std::ranges::sort(arrays, [](const Array& a, const Array& b) {
    return strverscmp(a.name.c_str(), b.name.c_str()) < 0;
  });
  return arrays;
}

/// A file in memory, of which only what is touched is read.
class Mapping {
 public:
  explicit Mapping(const Array& array) : own_(array.memory), size_(stored_size(array)) {
    if (own_) return;
    const std::filesystem::path& file = array.file;
    const int descriptor = open(file.c_str(), O_RDONLY);
    memory_ = mmap(nullptr, size_, PROT_READ, MAP_PRIVATE, descriptor, 0);
    const int error = errno;
    close(descriptor);
    if (memory_ == MAP_FAILED) fail("{}: could not be read: {}", file.string(), strerror(error));
  }
  Mapping(const Mapping&) = delete;
  Mapping& operator=(const Mapping&) = delete;
  ~Mapping() {
    if (!own_) munmap(memory_, size_);
  }

  [[nodiscard]] const char* data() const {
    return own_ ? own_->data() : static_cast<const char*>(memory_);
  }

 private:
  std::shared_ptr<const std::string> own_;
  std::size_t size_;
  void* memory_ = nullptr;
};

}  // namespace

std::string Array::origin() const {
  return name.empty() ? file.string() : fmt::format("{} (tensor \"{}\")", file.string(), name);
}

std::string Array::outline() const {
  constexpr std::array kNames = {"int", "uint", "float", "bfloat", "another type"};
  return fmt::format("{}{} [{}]", kNames[static_cast<int>(kind)],
                     kind == Kind::other ? "" : std::to_string(8 * activation_bytes),
                     fmt::join(std::span(shape).first(std::min(shape.size(), kMostAxes)), ", "));
}

Array Array::arranged(std::string_view axes) const {
  if (kind == Kind::other || std::ranges::count(shape, 0) > 0)
    refuse("{}: is {}; it needs integers or floats, and no empty axis", origin(), outline());
  Array view = *this;
  view.shape.assign(4, 1);
  view.strides.assign(4, 0);
  for (std::size_t axis = 0; axis < axes.size(); ++axis) {
    const std::size_t place = std::string_view("dtlx").find(axes[axis]);
    view.shape.at(place) = shape.at(axis);
    view.strides[place] = strides[axis];
  }
  return view;
}

std::vector<double> Array::read(std::int64_t first, std::int64_t count) const {
  const Mapping mapping(*this);
  std::vector<double> values;
  values.reserve(count * shape[2] * shape[3]);
  for (std::int64_t token = first; token < first + count; ++token) {
    const std::int64_t row = token / shape[1] * strides[0] + token % shape[1] * strides[1];
    for (std::int64_t layer = 0; layer < shape[2]; ++layer) {
      for (std::int64_t i = 0; i < shape[3]; ++i) {
        const std::int64_t at = row + layer * strides[2] + i * strides[3];
        values.push_back(value_at(*this, mapping.data() + offset + at * activation_bytes));
      }
    }
  }
  return values;
}

std::int64_t Array::size() const {
  return std::reduce(shape.begin(), shape.end(), std::int64_t{1}, std::multiplies());
}

bool Array::read_floats(std::int64_t first, std::span<float> out) const {
  constexpr std::int64_t kAtATime = 1 << 15;  // values, which stay in cache
  const Descriptor opened = open_descriptor(file);
  std::vector<std::uint16_t> stored(std::min(kAtATime, std::ssize(out)) *
                                    divide_up(activation_bytes, 2));
  const char* const bytes = reinterpret_cast<const char*>(stored.data());
  std::uint32_t odd = 0;
  for (std::int64_t done = 0; done < std::ssize(out); done += kAtATime) {
    const std::int64_t count = std::min(kAtATime, std::ssize(out) - done);
    const std::int64_t wanted = count * activation_bytes;
    if (pread(opened.get(), stored.data(), wanted, offset + (first + done) * activation_bytes) !=
        wanted)
      fail("{}: could not be read to its end", origin());
    float* const values = &out[done];
    if (kind == Kind::bfloat) {
      for (std::int64_t i = 0; i < count; ++i) values[i] = kernels::from_bf16(stored[i]);
    } else if (kind == Kind::ieee_float && activation_bytes == 4 && !big_endian) {
      std::memcpy(values, bytes, wanted);
    } else {
      for (std::int64_t i = 0; i < count; ++i)
        values[i] = static_cast<float>(value_at(*this, bytes + i * activation_bytes));
    }
    // The highest exponent, and no other, carries into the sign.
    for (std::int64_t i = 0; i < count; ++i)
      odd |= (std::bit_cast<std::uint32_t>(values[i]) & 0x7F800000U) + 0x00800000U;
  }
  return odd >> 31 == 0;
}

Array npy_array(std::string bytes, const std::string& origin) {
  if (bytes.size() < 12) refuse("{}: is cut off", origin);
  const std::string start = bytes.substr(0, 12);
  return read_npy(array_of(origin, std::make_shared<std::string>(std::move(bytes))), start);
}

Array bare_array(std::string bytes, std::string_view type, std::vector<std::int64_t> shape,
                 const std::string& origin) {
  Array array = array_of(origin, std::make_shared<std::string>(std::move(bytes)));
  array.shape = std::move(shape);
  if (type.starts_with("int") || type.starts_with("uint"))
    set_type(array, type[0], type.substr(type.find('t') + 1), 8);
  if (!array.holds_integers())
    refuse("{}: holds \"{}\", not integers such as int32", origin, type.substr(0, 40));
  if (lay_out(array, false) != stored_size(array))
    refuse("{}: has more bytes than {} takes", origin, array.outline());
  return array;
}

std::vector<Array> read_arrays(const std::filesystem::path& file) {
  const std::string start = first_bytes(file, 1024);
  const bool npy = start.starts_with("\x93NUMPY");
  // Text has no zero bytes, and the length of a safetensors header ends in some.
  const bool tensors = start.size() > 8 && start[7] == '\0' && start[6] == '\0' && start[8] == '{';
  if (!npy && !tensors) refuse_known_binary(file, start);
  const std::string extension = folded(file.extension().string());
  if (npy ? start.size() < 12 : !tensors && (extension == ".npy" || extension == ".safetensors"))
    refuse("{}: does not begin as such a file does; {}", file.string(),
           start.starts_with("version http") ? "it is a Git LFS pointer, so run `git lfs pull`"
                                             : "is it cut off?");
  return npy       ? std::vector{read_npy(array_of(file), start)}
         : tensors ? read_safetensors(file, start)
                   : std::vector<Array>();
}

}  // namespace switchyard
