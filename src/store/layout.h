#pragma once

#include "store/file.h"
#include "store/handle.h"

namespace switchyard::h5 {

[[nodiscard]] hid_t native_type(Type type);

/// The largest box of about `elements` elements that is consecutive in a dataset of that shape.
[[nodiscard]] Shape64 chunk_of(const Shape64& shape, std::int64_t elements);

/// Creates a schema's groups, datasets and dimension scales, and the root's attributes.
void lay_out(hid_t file, const Schema& schema, const Attributes& attributes, File::Layout layout);

}  // namespace switchyard::h5
