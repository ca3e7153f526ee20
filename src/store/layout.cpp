#include "store/layout.h"

#include <fmt/core.h>
#include <hdf5_hl.h>

#include <algorithm>
#include <limits>
#include <numeric>

namespace switchyard::h5 {
namespace {

Handle untimed(hid_t property_class) {
  Handle properties(H5Pcreate(property_class));
  check(H5Pset_obj_track_times(properties, false));
  return properties;
}

Handle create(hid_t file, const std::string& path, hid_t type, const Shape64& shape,
              hid_t properties) {
  const std::size_t slash = path.find('/');
  if (const std::string group = path.substr(0, slash);
      slash != std::string::npos && check(H5Lexists(file, group.c_str(), H5P_DEFAULT)) == 0) {
    Handle(H5Gcreate2(file, group.c_str(), H5P_DEFAULT, untimed(H5P_GROUP_CREATE), H5P_DEFAULT))
        .close();
  }
  const std::vector<hsize_t> sizes(shape.begin(), shape.end());
  const Handle space(H5Screate_simple(static_cast<int>(sizes.size()), sizes.data(), nullptr));
  return Handle(H5Dcreate2(file, path.c_str(), type, space, H5P_DEFAULT, properties, H5P_DEFAULT));
}

void compress(hid_t properties, const Shape64& shape) {
  const Shape64 chunk = chunk_of(shape, kChunkElements);
  const std::vector<hsize_t> sizes(chunk.begin(), chunk.end());
  check(H5Pset_chunk(properties, static_cast<int>(sizes.size()), sizes.data()));
  check(H5Pset_shuffle(properties));
  check(H5Pset_deflate(properties, 1));
}

Handle create_scale(hid_t file, const std::string& path, const Axis& axis, File::Layout layout) {
  const Handle properties = untimed(H5P_DATASET_CREATE);
  if (layout == File::Layout::compressed && !axis.bare && axis.labels.empty() && axis.size > 512) {
    compress(properties, {axis.size});
  }
  const Handle type = axis.labels.empty() ? Handle(H5Tcopy(H5T_NATIVE_INT64)) : text_type();
  Handle scale = create(file, path, type, {axis.size}, properties);
  if (!axis.labels.empty()) {
    std::vector<const char*> labels;
    labels.reserve(axis.labels.size());
    for (const std::string& label : axis.labels) labels.push_back(label.c_str());
    check(H5Dwrite(scale, type, H5S_ALL, H5S_ALL, H5P_DEFAULT,
                   static_cast<const void*>(labels.data())));
  } else if (!axis.bare) {
    std::vector<std::int64_t> values = axis.values;
    if (values.empty()) {
      values.resize(axis.size);
      std::iota(values.begin(), values.end(), 0);
    }
    check(H5Dwrite(scale, type, H5S_ALL, H5S_ALL, H5P_DEFAULT, values.data()));
  }
  // netCDF-4 marks an axis without coordinates by this very name.
  const std::string name =
      axis.bare
          ? fmt::format("This is a netCDF dimension but not a netCDF variable.{:10}", axis.size)
          : axis.name;
  check(H5DSset_scale(scale, name.c_str()));
  check(H5DSset_label(scale, 0, axis.name.c_str()));
  set_attribute(scale, "units", "1");
  set_attribute(scale, "description", axis.description);
  return scale;
}

Handle create_dataset(hid_t file, const Schema& schema, const Dataset& dataset,
                      File::Layout layout) {
  const Handle properties = untimed(H5P_DATASET_CREATE);
  const bool real = dataset.type == Type::float32 || dataset.type == Type::float64;
  const double blank = real ? std::numeric_limits<double>::quiet_NaN() : -1;
  if (dataset.type != Type::byte) check(H5Pset_fill_value(properties, H5T_NATIVE_DOUBLE, &blank));
  // Tensors are as good as random, and a small dataset is smaller than a chunk index.
  if (layout == File::Layout::compressed && dataset.type != Type::float32 &&
      schema.bytes(dataset) > 4096) {
    compress(properties, schema.shape(dataset));
  } else {
    check(H5Pset_alloc_time(properties, H5D_ALLOC_TIME_EARLY));
    check(H5Pset_fill_time(
        properties, layout == File::Layout::allocated ? H5D_FILL_TIME_ALLOC : H5D_FILL_TIME_NEVER));
  }
  Handle created =
      create(file, dataset.path, native_type(dataset.type), schema.shape(dataset), properties);
  set_attribute(created, "units", dataset.units);
  set_attribute(created, "description", dataset.description);
  return created;
}

}  // namespace

hid_t native_type(Type type) {
  switch (type) {
    case Type::byte: return H5T_NATIVE_UINT8;
    case Type::int32: return H5T_NATIVE_INT32;
    case Type::int64: return H5T_NATIVE_INT64;
    case Type::float32: return H5T_NATIVE_FLOAT;
    case Type::float64: return H5T_NATIVE_DOUBLE;
  }
  return H5I_INVALID_HID;
}

Shape64 chunk_of(const Shape64& shape, std::int64_t elements) {
  Shape64 chunk(shape.size());
  for (std::size_t axis = shape.size(); axis-- > 0;) {
    chunk[axis] = std::max<std::int64_t>(1, std::min(shape[axis], elements));
    elements /= chunk[axis];
  }
  return chunk;
}

void lay_out(hid_t file, const Schema& schema, const Attributes& attributes, File::Layout layout) {
  for (const auto& [name, value] : attributes) {
    if (const auto* text = std::get_if<std::string>(&value)) {
      set_attribute(file, name, *text);
    } else {
      const Handle space(H5Screate(H5S_SCALAR));
      const Handle attribute(
          H5Acreate2(file, name.c_str(), H5T_NATIVE_INT64, space, H5P_DEFAULT, H5P_DEFAULT));
      check(H5Awrite(attribute, H5T_NATIVE_INT64, &std::get<std::int64_t>(value)));
    }
  }
  std::map<std::string, Handle> scales;
  for (const Dataset& dataset : schema.datasets) {
    Handle created = create_dataset(file, schema, dataset, layout);
    for (unsigned i = 0; i < dataset.axes.size(); ++i) {
      const std::string name = dataset.axes[i].substr(dataset.axes[i].find('/') + 1);
      const std::string path = dataset.path.substr(0, dataset.path.find('/') + 1) + name;
      if (!scales.contains(path)) {
        Axis axis = schema.axis(dataset.axes[i]);
        axis.name = name;
        scales[path] = create_scale(file, path, axis, layout);
      }
      check(H5DSattach_scale(created, scales[path], i));
      check(H5DSset_label(created, i, name.c_str()));
    }
    created.close();
  }
  for (auto& [path, scale] : scales) scale.close();
}

}  // namespace switchyard::h5
