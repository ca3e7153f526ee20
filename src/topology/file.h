#pragma once

#include <span>
#include <string>
#include <string_view>

#include "core/files.h"
#include "core/text.h"
#include "topology/topology.h"

namespace switchyard {

/// The files of topologies/.
[[nodiscard]] std::span<const ShippedFile> shipped_topologies();
/// And those of libraries/, which a topology may name.
[[nodiscard]] std::span<const ShippedFile> shipped_libraries();

/// Reads and checks a topology file's text. `origin` names it in messages.
[[nodiscard]] Topology parse_topology(std::string_view text, const std::string& origin);

/// A topology file with every default filled in, which reads back to the same value.
[[nodiscard]] std::string to_toml(const Topology& topology);

}  // namespace switchyard
