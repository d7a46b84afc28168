#pragma once

#include <array>
#include <optional>

#include "graph/ops/schema.h"

namespace npuscope {

/// The activation that a quantized product applies to its exact sums, before it rounds them.
///
/// It is a cubic in t = x * scale on each of eight segments, which meet at t = 0 and at plus and
/// minus 1/8, 3/8 and 7/8. So the sign of t and the exponent of |t| + 1/8 pick the segment.
struct Activation {
  static constexpr int segments = 8;
  static constexpr int terms = 4;
  static constexpr std::array<std::string_view, 4> attributes = {
      "activation", "activation_scale", "activation_factors", "activation_zero_points"};

  float scale = 1;
  Floats coefficients;  ///< [power of t][segment, from the lowest t up]
  Floats factors;       ///< Each filter's result is multiplied by its own. Empty for none.
  Ints zero_points;     ///< If there are any, each filter's replaces the output's.

  /// Empty if the op has none. `check_activation` must have passed.
  static std::optional<Activation> of(const Op& op);
  void attach_to(Op& op) const;

  /// Every step rounds to float32.
  float at(float t) const;
};

/// Whether the op, or a part of it, has one.
bool has_activation(const Op& op);
/// For a quantized product with constant weights. Throws InputError for one that could give a NaN.
void check_activation(const OpView& view);

/// The numbers that turn a quantized product's exact sums into steps of its output: a sum times its
/// filter's multiplier, and then, if there is an activation, that of it times the filter's gain.
struct Requantization {
  Requantization(const OpView& view, std::int64_t filters);

  Floats multipliers;
  Floats coefficients;  ///< The activation's. Empty without one, as are the next two.
  Floats gains;
  std::vector<std::int32_t> zero_points;  ///< By filter.
};

}  // namespace npuscope
