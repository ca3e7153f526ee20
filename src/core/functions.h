#pragma once

// Good to about 1e-14. Unlike libm's, these are bitwise identical everywhere.

namespace switchyard {

/// The natural one, of x > 0.
[[nodiscard]] double logarithm(double x);
[[nodiscard]] double exponential(double x);
/// For base > 0.
[[nodiscard]] double power(double base, double exponent);
/// cos(2π·turns).
[[nodiscard]] double cosine_of_turns(double turns);

}  // namespace switchyard
