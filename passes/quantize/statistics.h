#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <vector>

#include "npuscope/graph/network.h"

namespace npuscope::passes {

/// A histogram of the two octaves below the greatest of some positive numbers.
class Tail {
 public:
  static constexpr int bins = 16;

  /// Counts `sign` times each value. None of those exceeds `greatest`.
  void add(std::span<const float> values, float sign, float greatest);
  /// The sum of the squares of what would be cut off at `limit`.
  double clipped_power(float limit) const;
  /// The lower edge of a bin, counted from the top.
  float edge(int bin) const;

 private:
  std::int32_t top_ = 0;  ///< The exponent and first three bits of the numbers in the top bin.
  std::array<std::uint32_t, bins> counts_{};
};

/// What calibration saw of one channel, or of a whole feature map.
struct ChannelStatistics {
  Range range;         ///< Both ends are NaN if it held a NaN.
  Range second_range;  ///< Each end without the frame that went furthest. Not for a single frame.
  std::int64_t frames = 0;
  std::int64_t nonzero = 0;
  Tail low;
  Tail high;

  /// One frame.
  void add(std::span<const float> values, bool with_tails);
};

class ValueStatistics {
 public:
  /// With an `axis` of -1, all of the value is one channel.
  ValueStatistics(const Shape& shape, int axis, bool with_tails);

  void add(std::span<const float> values);
  const std::vector<ChannelStatistics>& channels() const { return channels_; }
  /// Of all channels.
  Range range() const;

 private:
  std::int64_t outer_ = 1;
  bool with_tails_;
  std::vector<ChannelStatistics> channels_;
};

}  // namespace npuscope::passes
