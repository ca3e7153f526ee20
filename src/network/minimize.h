#pragma once

#include <functional>
#include <vector>

namespace switchyard {

/// Moves `x` to a local minimum of `f` by the Nelder–Mead method, which needs no smoothness, and
/// returns the value there. A step of 0.2 should be a moderate change of each coordinate.
double minimize(const std::function<double(const std::vector<double>&)>& f, std::vector<double>& x);

}  // namespace switchyard
