#pragma once

#include <cstdint>
#include <span>

#include "graph/ops/window.h"

namespace npuscope::passes {

/// The constant weights of any product, seen as a convolution's.
struct Filters : ConvShape {
  explicit Filters(const OpView& view);

  std::int64_t count() const { return groups * out_channels; }
  /// The weights of one filter.
  std::int64_t depth() const { return in_channels * tap_count; }
  /// The input's channel that is `channel` in the filter's group.
  std::int64_t input_channel(std::int64_t filter, std::int64_t channel) const {
    return filter / out_channels * in_channels + channel;
  }
  /// Where the taps of a filter for a channel of its group start.
  std::int64_t offset(std::int64_t filter, std::int64_t channel) const {
    return starts[filter] + channel * channel_step;
  }

  /// Multiplies weights by the factor of their input channel, and divides them by that of their
  /// filter. Empty factors are all 1.
  void equalize(std::span<float> weights, const Floats& input, const Floats& output) const;

  /// The sum of a filter's weights, each times the number of its input channel.
  double weigh(std::span<const float> weights, std::int64_t filter, const Ints& numbers) const;

  std::int64_t tap_count = 1;
  std::int64_t channel_step = 1;
  Ints starts;
};

}  // namespace npuscope::passes
