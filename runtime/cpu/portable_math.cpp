#include "runtime/cpu/portable_math.h"

#include <algorithm>
#include <limits>
#include <numbers>

// frexp, ldexp, fmod, nearbyint and sqrt are exact or correctly rounded in every C library.

namespace npuscope::portable {
namespace {

constexpr double infinity = std::numeric_limits<double>::infinity();
constexpr double not_a_number = std::numeric_limits<double>::quiet_NaN();

/// x (1 + s/3 + s^2/5 + ...): atanh for s = x^2, and atan for s = -x^2.
double odd_series(double x, double s) {
  double sum = 0;
  for (int k = 23; k >= 1; k -= 2) sum = sum * s + 1.0 / k;
  return x * sum;
}

/// sin(x + quarter_turns x pi/2).
double shifted_sin(double x, int quarter_turns) {
  if (!std::isfinite(x)) return not_a_number;
  if (std::fabs(x) > 1e9) x = std::fmod(x, 2 * std::numbers::pi);
  // pi/2 in two parts, the first so short that its multiples are exact.
  const double n = std::nearbyint(x * (2 / std::numbers::pi));
  const double r = (x - n * 0x1.921fbp+0) - n * 0x1.5110b4611a626p-22;
  const auto quadrant = (static_cast<std::int64_t>(n) + quarter_turns) & 3;
  const bool is_cosine = (quadrant & 1) != 0;
  double sum = 1;
  for (int k = is_cosine ? 18 : 19; k >= 2; k -= 2) sum = 1 - sum * r * r / (k * (k - 1));
  return (quadrant >= 2 ? -sum : sum) * (is_cosine ? 1 : r);
}

}  // namespace

double exp(double x) {
  if (std::isnan(x)) return x;
  x = std::clamp(x, -800.0, 800.0);
  const double n = std::nearbyint(x * std::numbers::log2e);
  const double r = x - n * std::numbers::ln2;
  double sum = 1;
  for (int k = 12; k >= 1; --k) sum = 1 + sum * r * (1.0 / k);
  return std::ldexp(sum, static_cast<int>(n));
}

double log(double x) {
  if (x == 0) return -infinity;
  if (!(x > 0)) return not_a_number;
  if (x == infinity) return x;
  int power = 0;
  double fraction = std::frexp(x, &power);
  if (fraction < std::numbers::sqrt2 / 2) {
    fraction *= 2;
    --power;
  }
  const double z = (fraction - 1) / (fraction + 1);
  return 2 * odd_series(z, z * z) + power * std::numbers::ln2;
}

double pow(double base, double exponent) {
  if (exponent == 0 || base == 1 || (base == -1 && std::isinf(exponent))) return 1;
  const bool is_whole = exponent == std::nearbyint(exponent);
  if (is_whole && std::fabs(exponent) <= 64) {
    double result = 1;
    for (auto rest = static_cast<int>(std::fabs(exponent)); rest > 0; rest >>= 1) {
      if ((rest & 1) != 0) result *= base;
      base *= base;
    }
    return exponent < 0 ? 1 / result : result;
  }
  if (base < 0 && !is_whole && std::isfinite(base)) return not_a_number;
  const double size =
      exponent == 0.5 ? std::sqrt(std::fabs(base)) : exp(exponent * log(std::fabs(base)));
  return std::signbit(base) && std::fabs(std::fmod(exponent, 2)) == 1 ? -size : size;
}

double softplus(double x) {
  const double small = exp(-std::fabs(x));
  return std::max(x, 0.0) + (small < 1e-8 ? small : log(1 + small));
}

double sin(double x) { return shifted_sin(x, 0); }

double cos(double x) { return shifted_sin(x, 1); }

double atan(double x) {
  if (std::fabs(x) > 1) return std::copysign(std::numbers::pi / 2, x) - atan(1 / x);
  // Each step halves the angle.
  for (int step = 0; step < 2; ++step) x /= 1 + std::sqrt(1 + x * x);
  return 4 * odd_series(x, -x * x);
}

}  // namespace npuscope::portable
