#pragma once

#include <string>
#include <vector>

namespace switchyard {

using Row = std::vector<std::string>;

/// Rows in aligned columns, indented by two. `align` has an 'l' or an 'r' for each column, and its
/// last letter serves for the rest.
[[nodiscard]] std::string columns(const std::vector<Row>& rows, const std::string& align);

}  // namespace switchyard
