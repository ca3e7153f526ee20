#pragma once

// The attention kernel takes keys and values of full width, [keys | values], and its backward pass
// one for every head. These bring grouped-query and latent attention into that form.

#include <memory>

#include "architecture/architecture.h"
#include "model/column_map.h"

namespace switchyard {

/// What a GEMM's output holds.
enum class Half : std::uint8_t { both, keys, values };

/// From such an output to `heads` keys and values, with zeros for what it lacks. Latent keys leave
/// room for their RoPE part, and values that are narrower than keys are filled up with zeros. Null
/// if nothing need move.
[[nodiscard]] std::unique_ptr<ColumnMap> key_value_map(kernels::Backend& backend,
                                                       const AttentionShape& shape,
                                                       std::int32_t heads, Half half = Half::both);

/// From latent attention's one RoPE key into every head's key, with zeros elsewhere.
[[nodiscard]] std::unique_ptr<ColumnMap> rope_key_map(kernels::Backend& backend,
                                                      const AttentionShape& shape);

/// From the kernel's output to the heads' values, without those zeros. Null if there are none.
[[nodiscard]] std::unique_ptr<ColumnMap> output_map(kernels::Backend& backend,
                                                    const AttentionShape& shape);

}  // namespace switchyard
