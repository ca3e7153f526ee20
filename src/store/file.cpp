#include "store/file.h"

#include <hdf5_hl.h>

#include <algorithm>
#include <mutex>
#include <numeric>

#include "core/error.h"
#include "core/files.h"
#include "core/ledger.h"
#include "store/chunks.h"
#include "store/layout.h"
#include "store/seal.h"

namespace switchyard {

using h5::check;
using h5::Handle;

namespace {

/// HDF5 is not built thread-safe everywhere.
std::recursive_mutex library_mutex;

/// Without locks, so that a result can be read while it is written.
Handle unlocked_access() {
  Handle access(H5Pcreate(H5P_FILE_ACCESS));
  check(H5Pset_fapl_sec2(access));  // whose handle is a descriptor
  check(H5Pset_file_locking(access, false, true));
  // Room for the chunks of a trace that span many devices, so each is inflated once.
  check(H5Pset_cache(access, 0, 10007, 32 << 20, 0.75));
  return access;
}

struct Selection {
  Handle in_file;
  Handle in_memory;
};

Selection select(hid_t dataset, const Slab& box) {
  const std::vector<hsize_t> start(box.start.begin(), box.start.end());
  const std::vector<hsize_t> count(box.count.begin(), box.count.end());
  Handle in_file(H5Dget_space(dataset));
  if (check(H5Sget_simple_extent_ndims(in_file)) != std::ssize(count)) {
    throw h5::Failure{"a dataset has another number of axes than it should"};
  }
  if (!count.empty()) {
    check(
        H5Sselect_hyperslab(in_file, H5S_SELECT_SET, start.data(), nullptr, count.data(), nullptr));
  }
  return {std::move(in_file),
          Handle(H5Screate_simple(static_cast<int>(count.size()), count.data(), nullptr))};
}

int descriptor_of(hid_t file) {
  void* handle = nullptr;
  check(H5Fget_vfd_handle(file, H5P_DEFAULT, &handle));
  return *static_cast<int*>(handle);
}

std::string take(char* text) {
  std::string copy = text == nullptr ? "" : text;
  H5free_memory(text);
  return copy;
}

}  // namespace

struct File::Open {
  std::string name;
  std::string reading;  ///< the kind of file that is read; empty if it is written
  Handle file = {};
  std::map<std::string, Handle> datasets = {};
  std::optional<InputWatch> watch = {};
  bool lacks_seal = false;

  template <class Work>
  auto guarded(const Work& work) {
    const std::lock_guard lock(library_mutex);
    h5::prepare();
    try {
      return work();
    } catch (const h5::Failure& failure) {
      if (reading.empty()) fail("{}: could not be written: {}", name, failure.reason);
      if (watch) std::ignore = watch->steady();
      refuse("{}: cannot be read as {}; is it cut off or damaged? HDF5 says: {}", name, reading,
             failure.reason);
    }
  }

  hid_t dataset(const std::string& path) {
    if (!datasets.contains(path))
      datasets[path] = Handle(H5Dopen2(file, path.c_str(), H5P_DEFAULT));
    return datasets[path];
  }

  /// A root attribute that is a single value of that class.
  [[nodiscard]] std::optional<Handle> attribute(const std::string& key, H5T_class_t kind) const {
    if (check(H5Aexists(file, key.c_str())) == 0) return std::nullopt;
    Handle found(H5Aopen(file, key.c_str(), H5P_DEFAULT));
    const Handle type(H5Aget_type(found));
    const bool fits = H5Tget_class(type) == kind &&
                      (kind != H5T_STRING || H5Tis_variable_str(type) > 0) &&
                      H5Sget_simple_extent_npoints(Handle(H5Aget_space(found))) == 1;
    return fits ? std::optional(std::move(found)) : std::nullopt;
  }
};

std::int64_t Slab::size() const {
  return std::reduce(count.begin(), count.end(), std::int64_t{1}, std::multiplies());
}

bool is_hdf5(const std::filesystem::path& path) {
  constexpr std::string_view kSignature = "\x89HDF\r\n\x1a\n";
  std::string start(kSignature.size(), '\0');
  return read(open_descriptor(path).get(), start.data(), start.size()) > 0 && start == kSignature;
}

File::File(const Input& input, const std::string& kind) : open_(new Open{input.name(), kind}) {
  open_->guarded([&] {
    if (input.embedded) {
      // Without flags, HDF5 works on a copy of its own.
      open_->file = Handle(H5LTopen_file_image(const_cast<char*>(input.embedded->data()),
                                               input.embedded->size(), 0));
      return;
    }
    if (input.pinned) pin_input(input.path);
    const bool plain = is_hdf5(input.path);
    check_seal(input);  // first, since HDF5 can crash on damage
    const hid_t id = H5Fopen(input.path.c_str(), H5F_ACC_RDONLY, unlocked_access());
    if (id < 0 && !plain) refuse("{}: is not an HDF5 file, as {} is", input.name(), kind);
    if (id < 0) {
      refuse("{}: cannot be opened as {}: it is cut off, damaged or still being written",
             input.name(), kind);
    }
    open_->file = Handle(id);
    const int descriptor = descriptor_of(id);
    if (input.pinned) open_->watch.emplace(input.path, descriptor);
    const std::int64_t size = stamp_of(descriptor).size;
    open_->lacks_seal = check(H5Aexists(id, kSealAttribute)) > 0 && !ends_in_seal(descriptor);
    haddr_t end = 0;
    check(H5Fget_eoa(id, &end));
    if (open_->lacks_seal && std::cmp_greater(size, end)) refuse_damaged(input.name());
  });
}

File::File(const StagedFile& staged, const Schema& schema, const Attributes& attributes,
           Layout layout)
    : open_(new Open{staged.target().string(), ""}) {
  open_->guarded([&] {
    // Later formats mark a file as open for writing, and then refuse it after a kill.
    const Handle access = unlocked_access();
    check(H5Pset_libver_bounds(access, H5F_LIBVER_V18, H5F_LIBVER_V18));
    // HDF5 would write a small matrix along with the 64 KiB after it.
    if (layout == Layout::unfilled) check(H5Pset_sieve_buf_size(access, 0));
    const Handle creation(H5Pcreate(H5P_FILE_CREATE));
    check(H5Pset_obj_track_times(creation, false));
    open_->file = Handle(H5Fcreate(staged.path().c_str(), H5F_ACC_EXCL, creation, access));
    h5::lay_out(open_->file, schema, attributes, layout);
    h5::set_attribute(open_->file, kSealAttribute, "xxh128");
  });
}

File::File(File&&) noexcept = default;
File& File::operator=(File&&) noexcept = default;
File::~File() = default;

const std::string& File::name() const { return open_->name; }

bool File::lacks_seal() const { return open_->lacks_seal; }

bool File::has(const std::string& dataset) const {
  return open_->guarded([&] { return H5Lexists(open_->file, dataset.c_str(), H5P_DEFAULT) > 0; });
}

std::vector<std::string> File::datasets() const {
  return open_->guarded([&] {
    std::vector<std::string> paths;
    const auto add = [](hid_t, const char* path, const H5L_info_t*, void* to) {
      static_cast<std::vector<std::string>*>(to)->emplace_back(path);
      return 0;
    };
    check(H5Lvisit(open_->file, H5_INDEX_NAME, H5_ITER_INC, add, &paths));
    std::erase_if(paths, [&](const std::string& path) {
      const Handle object(H5Oopen(open_->file, path.c_str(), H5P_DEFAULT));
      return H5Iget_type(object) != H5I_DATASET || check(H5DSis_scale(object)) > 0;
    });
    return paths;
  });
}

std::string File::axis_name(const std::string& dataset, std::size_t axis) const {
  return open_->guarded([&] {
    std::array<char, 64> label{};
    check(H5DSget_label(open_->dataset(dataset), axis, label.data(), label.size()));
    return std::string(label.data());
  });
}

Shape64 File::shape(const std::string& dataset) const {
  return open_->guarded([&] {
    const Handle space(H5Dget_space(open_->dataset(dataset)));
    std::vector<hsize_t> sizes(check(H5Sget_simple_extent_ndims(space)));
    check(H5Sget_simple_extent_dims(space, sizes.data(), nullptr));
    return Shape64(sizes.begin(), sizes.end());
  });
}

bool File::holds_integers(const std::string& dataset) const {
  return open_->guarded(
      [&] { return H5Tget_class(Handle(H5Dget_type(open_->dataset(dataset)))) == H5T_INTEGER; });
}

bool File::has_same_chunks(const File& other, const std::string& dataset) const {
  const Shape64 sizes = shape(dataset);
  return sizes == other.shape(dataset) && open_->guarded([&] {
    return h5::same_chunks(open_->dataset(dataset), other.open_->dataset(dataset), sizes);
  });
}

std::vector<std::string> File::labels(const std::string& dataset) const {
  return open_->guarded([&] {
    std::vector<char*> texts(slab(dataset).size());
    check(H5Dread(open_->dataset(dataset), h5::text_type(), H5S_ALL, H5S_ALL, H5P_DEFAULT,
                  static_cast<void*>(texts.data())));
    std::vector<std::string> copies(texts.size());
    std::ranges::transform(texts, copies.begin(), take);
    return copies;
  });
}

std::optional<std::string> File::text(const std::string& attribute) const {
  return open_->guarded([&]() -> std::optional<std::string> {
    const auto found = open_->attribute(attribute, H5T_STRING);
    if (!found) return std::nullopt;
    char* value = nullptr;
    check(H5Aread(*found, Handle(H5Aget_type(*found)), static_cast<void*>(&value)));
    return take(value);
  });
}

std::optional<std::int64_t> File::integer(const std::string& attribute) const {
  return open_->guarded([&]() -> std::optional<std::int64_t> {
    const auto found = open_->attribute(attribute, H5T_INTEGER);
    if (!found) return std::nullopt;
    std::int64_t value = 0;
    check(H5Aread(*found, H5T_NATIVE_INT64, &value));
    return value;
  });
}

std::string File::required(const std::string& attribute) const {
  auto value = text(attribute);
  if (!value) refuse("{}: is damaged: it lacks the attribute \"{}\"", name(), attribute);
  return *value;
}

void File::expect_format(const std::string& format, std::int64_t version,
                         const std::string& advice) const {
  if (text("format") != format) refuse("{}: is not {}; {}", name(), open_->reading, advice);
  if (const std::int64_t found = integer("format_version").value_or(0);
      found < 1 || found > version) {
    refuse("{}: has format version {}, and this switchyard reads up to {}; use a later release",
           name(), found, version);
  }
}

Slab File::slab(const std::string& dataset, const Shape64& at) const {
  Slab box{at, shape(dataset)};
  if (at.size() > box.count.size()) refuse("{}: {} has too few axes", name(), dataset);
  box.start.resize(box.count.size());
  std::fill_n(box.count.begin(), at.size(), 1);
  return box;
}

Slab File::run(const std::string& dataset, const Shape64& at, std::int64_t first,
               std::int64_t values) const {
  Slab box = slab(dataset, at);
  if (at.size() < box.count.size()) {
    box.start[at.size()] = first;
    box.count[at.size()] = 1;
    box.count[at.size()] = values / box.size();
  }
  if (box.size() != values) fail("{}: {} values do not fit {}", name(), values, dataset);
  return box;
}

void File::read_raw(const std::string& dataset, const Slab& box, Type type, void* out) const {
  open_->guarded([&] {
    while (true) {
      const hid_t id = open_->dataset(dataset);
      const Selection selection = select(id, box);
      const hid_t native = h5::native_type(type);
      const bool like_a_chunk = box.size() > kChunkElements / 2 && box.size() <= kChunkElements &&
                                H5Sselect_valid(selection.in_file) > 0;
      if (!like_a_chunk || !h5::read_chunk(id, box, native, out))
        check(H5Dread(id, native, selection.in_memory, selection.in_file, H5P_DEFAULT, out));
      if (!open_->watch || open_->watch->steady()) return;
      open_->datasets.clear();  // and with them what HDF5 has cached
    }
  });
}

void File::write_raw(const std::string& dataset, const Slab& box, Type type, const void* values) {
  open_->guarded([&] {
    const hid_t id = open_->dataset(dataset);
    const Selection selection = select(id, box);
    check(H5Dwrite(id, h5::native_type(type), selection.in_memory, selection.in_file, H5P_DEFAULT,
                   values));
  });
}

void File::copy(const File& from, const Dataset& dataset, const Shape64& count, int threads) {
  if (Slab{{}, count}.size() == 0) return;
  // Piece by piece, in the shape of the chunks, so that each is deflated once.
  const Shape64 piece = h5::chunk_of(count, kChunkElements);
  std::vector<std::int64_t> buffer(Slab{{}, piece}.size());
  const std::size_t value_size =
      open_->guarded([&] { return H5Tget_size(h5::native_type(dataset.type)); });
  const bool chunked = count == shape(dataset.path) && open_->guarded([&] {
    return H5Pget_layout(Handle(H5Dget_create_plist(open_->dataset(dataset.path)))) == H5D_CHUNKED;
  });
  h5::ChunkWriter chunks(open_->guarded([&] { return open_->dataset(dataset.path); }), value_size,
                         threads);
  Slab box{Shape64(count.size()), piece};
  for (bool more = true; more;) {
    for (std::size_t axis = 0; axis < count.size(); ++axis) {
      box.count[axis] = std::min(piece[axis], count[axis] - box.start[axis]);
    }
    from.read_raw(dataset.path, box, dataset.type, buffer.data());
    if (chunked) {
      // A piece at the end is short only in its outermost axis, so it is the front of its chunk.
      const auto bytes = std::as_bytes(std::span(buffer)).first(buffer.size() * value_size);
      open_->guarded([&] { chunks.write(box.start, bytes); });
    } else {
      write_raw(dataset.path, box, dataset.type, buffer.data());
    }
    more = h5::next_chunk(box.start, piece, count);
  }
  open_->guarded([&] { chunks.finish(); });
}

void File::flush() {
  open_->guarded([&] { check(H5Fflush(open_->file, H5F_SCOPE_LOCAL)); });
}

void File::close() {
  flush();
  open_->guarded([&] {
    const Descriptor written(dup(descriptor_of(open_->file)));
    if (!written.is_open()) fail_to_write(name(), errno);
    open_->datasets.clear();
    open_->file.close();
    append_seal(written, name());
  });
}

}  // namespace switchyard
