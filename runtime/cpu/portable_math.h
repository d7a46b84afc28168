#pragma once

#include <bit>
#include <cmath>
#include <cstdint>
#include <initializer_list>

// Elementary functions made of IEEE additions, multiplications and divisions in a fixed order. C
// libraries differ in their last bits, and these do not. The inline ones have no branches, so that
// loops over them vectorize.

namespace npuscope::portable {

inline float exp(float x) {
  x = x < -104.0F ? -104.0F : x;
  x = x > 89.0F ? 89.0F : x;
  // x = n ln 2 + r. Adding 1.5 x 2^23 rounds n, and leaves it in the low bits.
  const float shifted = x * 1.44269504F + 12582912.0F;
  const float n = shifted - 12582912.0F;
  const float r = (x - n * 0.693359375F) + n * 2.12194440e-4F;
  float series = 1.0F / 5040;
  for (const float term : {1.0F / 720, 1.0F / 120, 1.0F / 24, 1.0F / 6, 0.5F, 1.0F, 1.0F}) {
    series = series * r + term;
  }
  // 2^n in two halves, since it may lie outside the normal floats itself.
  const auto power = static_cast<std::int32_t>(std::bit_cast<std::uint32_t>(shifted) - 0x4B400000U);
  const std::int32_t half = power >> 1;
  const auto two_to = [](std::int32_t k) {
    return std::bit_cast<float>(static_cast<std::uint32_t>(k + 127) << 23);
  };
  return series * two_to(half) * two_to(power - half);
}

inline float sigmoid(float x) { return 1.0F / (1.0F + exp(-x)); }

inline float tanh(float x) {
  const float square = x * x;
  const float near_zero =
      x * (1.0F + square * (-1.0F / 3 + square * (2.0F / 15 + square * (-17.0F / 315 +
                                                                        square * (62.0F / 2835)))));
  const float elsewhere = std::copysign(1.0F - 2.0F / (exp(2.0F * std::fabs(x)) + 1.0F), x);
  return square < 0.0625F ? near_zero : elsewhere;
}

/// Its Taylor series near zero; elsewhere formula 7.1.26 of Abramowitz and Stegun.
inline float erf(float x) {
  const float square = x * x;
  float series = -1.0F / 1320;
  for (const float term : {1.0F / 216, -1.0F / 42, 1.0F / 10, -1.0F / 3, 1.0F})
    series = series * square + term;
  const float t = 1.0F / (1.0F + 0.3275911F * std::fabs(x));
  float tail = 1.061405429F;
  for (const float term : {-1.453152027F, 1.421413741F, -0.284496736F, 0.254829592F, 0.0F})
    tail = tail * t + term;
  const float elsewhere = std::copysign(1.0F - tail * exp(-square), x);
  return square < 0.25F ? 1.12837917F * x * series : elsewhere;
}

inline float gelu(float x) { return 0.5F * x * (1 + erf(x * 0.70710678F)); }

// These are accurate to about 1e-14, so the float that they round to is nearly always the nearest.
double exp(double x);
double log(double x);
double pow(double base, double exponent);
double softplus(double x);
/// These two lose accuracy beyond about 1e9.
double sin(double x);
double cos(double x);
double atan(double x);

}  // namespace npuscope::portable
