#pragma once

#include <cstdint>
#include <random>
#include <span>
#include <vector>

#include "passes/quantize/filters.h"

namespace npuscope::passes {

/// The means and covariances of the numbers that a product's weights multiply, from a sample of its
/// windows. Covariances are kept only within blocks of neighbouring weights, so time and memory are
/// linear in a filter's size.
class InputMoments {
 public:
  /// Some weights of each filter of one group, counted as channel x taps + tap.
  struct Block {
    std::int64_t group = 0;
    std::int64_t first = 0;
    std::int64_t size = 0;
    Floats products;  ///< The sums, [size][size], on and below the diagonal.
  };

  /// Not for a transposed convolution.
  explicit InputMoments(const OpView& view);

  /// One frame's input.
  void add(std::span<const float> input);
  /// Before the calls below.
  void finish();

  std::int64_t samples() const { return samples_; }
  const std::vector<Block>& blocks() const { return blocks_; }
  double mean(const Block& block, std::int64_t i) const;
  /// For j <= i.
  double covariance(const Block& block, std::int64_t i, std::int64_t j) const;

 private:
  static constexpr std::int64_t batch = 32;

  void take_window(std::span<const float> input, std::int64_t position);

  Filters filters_;
  Window window_;
  std::vector<Block> blocks_;
  std::vector<double> sums_;
  Floats pending_;  ///< Windows that are not summed yet: [group and weight][batch].
  std::int64_t pending_count_ = 0;
  std::int64_t samples_ = 0;
  std::int64_t frames_ = 0;
  // NOLINTNEXTLINE(cert-*,bugprone-random-generator-seed): results must repeat.
  std::mt19937_64 random_{1};
};

}  // namespace npuscope::passes
