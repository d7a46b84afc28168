#include "passes/quantize/curve.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>

namespace npuscope::passes {
namespace {

constexpr int segments = Activation::segments;
constexpr int terms = Activation::terms;
/// Where the segments of positive t begin.
constexpr std::array<double, 4> knots = {0, 0.125, 0.375, 0.875};
/// Where a cubic meets the function, as shares of its segment. Chebyshev's nodes give the least
/// error. In the innermost segments they are stretched to both ends, so that f(0) is exact.
constexpr std::array<double, terms> inner_nodes = {0, 0.2929, 0.7071, 1};
constexpr std::array<double, terms> outer_nodes = {0.0381, 0.3087, 0.6913, 0.9619};
/// The outermost segments are the function's asymptotes, through these two.
constexpr std::array<double, 2> far_nodes = {32, 64};

/// The values of t at which a segment meets the function.
std::vector<double> nodes_of(int segment) {
  const bool is_negative = segment < segments / 2;
  const std::size_t outward = is_negative ? segments / 2 - 1 - segment : segment - segments / 2;
  std::vector<double> nodes(far_nodes.begin(), far_nodes.end());
  if (outward + 1 < knots.size()) {
    nodes.clear();
    for (const double share : outward == 0 ? inner_nodes : outer_nodes)
      nodes.push_back(std::lerp(knots[outward], knots[outward + 1], share));
  }
  for (double& node : nodes) node = is_negative ? -node : node;
  return nodes;
}

/// The polynomial through the points, by Lagrange's formula, from its constant term up.
std::array<double, terms> interpolate(const std::vector<double>& t, const float* y) {
  std::array<double, terms> sum{};
  for (std::size_t i = 0; i < t.size(); ++i) {
    std::array<double, terms> basis = {y[i]};
    for (std::size_t j = 0; j < t.size(); ++j) {
      for (int power = terms - 1; power >= 0 && j != i; --power)
        basis[power] = ((power > 0 ? basis[power - 1] : 0) - basis[power] * t[j]) / (t[i] - t[j]);
    }
    for (int power = 0; power < terms; ++power) sum[power] += basis[power];
  }
  return sum;
}

/// From 2^-10 to 2^16 on both sides of 0, with 16 to an octave.
Floats test_points() {
  Floats points = {0};
  for (int i = -10 * 16; i <= 16 * 16; ++i) {
    const float size = std::ldexp(1 + static_cast<float>(i & 15) / 16, i >> 4);
    points.insert(points.end(), {size, -size});
  }
  return points;
}

/// The places of the first knot to try, in x. Those where common activations bend come first.
Floats first_knots() {
  Floats places = {1, 2, 2.5F / 3, 1.0F / 3};
  for (int i = -32; i < 24; ++i)
    places.push_back(std::ldexp(1 + static_cast<float>(i & 7) / 8, i >> 3));
  return places;
}

/// `wanted` is the function at `points`.
std::optional<Activation> best_fit(const Function& function, const Floats& points,
                                   const Floats& wanted) {
  if (!std::ranges::all_of(wanted, [](float y) { return std::isfinite(y); })) return std::nullopt;
  std::vector<Activation> curves;
  Floats nodes;
  for (const float place : first_knots()) {
    curves.push_back({0.125F / place, Floats(std::size_t{terms} * segments)});
    for (int segment = 0; segment < segments; ++segment) {
      for (const double t : nodes_of(segment))
        nodes.push_back(static_cast<float>(t / curves.back().scale));
    }
  }
  const Floats at_nodes = function(nodes);

  // A step of a grid that spans the function's values on [-2, 2].
  Range span{wanted[0], wanted[0]};
  for (std::size_t i = 0; i < points.size(); ++i) {
    if (std::fabs(points[i]) <= 2)
      span = {std::min(span.min, wanted[i]), std::max(span.max, wanted[i])};
  }
  const double step = (span.max - span.min) / 255.0;
  double least_error = step;
  std::optional<Activation> best;
  const float* y = at_nodes.data();
  for (Activation& curve : curves) {
    for (int segment = 0; segment < segments; ++segment) {
      const std::vector<double> t = nodes_of(segment);
      std::array<double, terms> polynomial = interpolate(t, y);
      // A line or a parabola stays one, which is quicker to simulate.
      for (const std::size_t fewer : {3, 2}) {
        if (t.size() <= fewer) continue;
        const Floats at = {y[0], y[t.size() - 1], y[1]};
        const std::vector<double> some = {t[0], t.back(), t[1]};
        const std::array<double, terms> simpler = interpolate(
            {some.begin(), some.begin() + static_cast<std::ptrdiff_t>(fewer)}, at.data());
        const auto misses = [&](std::size_t i) {
          return std::fabs((simpler[2] * t[i] + simpler[1]) * t[i] + simpler[0] - y[i]) >
                 1e-4 * step;
        };
        if (!misses(1) && !misses(2)) polynomial = simpler;
      }
      for (int power = 0; power < terms; ++power)
        curve.coefficients[power * segments + segment] = static_cast<float>(polynomial[power]);
      y += t.size();
    }
    double error = 0;
    for (std::size_t i = 0; i < points.size(); ++i) {
      const double miss =
          std::fabs(curve.at(points[i] * curve.scale) - wanted[i]) - 1e-5 * std::fabs(wanted[i]);
      error = std::isnan(miss) ? std::numeric_limits<double>::infinity() : std::max(error, miss);
    }
    // A later candidate must be better by more than rounding.
    if (error < least_error - 1e-3 * step) {
      least_error = error;
      best = curve;
    }
  }
  return best;
}

}  // namespace

const std::optional<Activation>& CurveFitter::fit(const Function& function) {
  static const Floats points = test_points();
  const Floats wanted = function(points);
  const auto [entry, is_new] = known_.try_emplace(
      std::string(reinterpret_cast<const char*>(wanted.data()), wanted.size() * sizeof(float)));
  if (is_new) entry->second = best_fit(function, points, wanted);
  return entry->second;
}

}  // namespace npuscope::passes
