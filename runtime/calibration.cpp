#include "npuscope/runtime/calibration.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>

#include "graph/errors.h"
#include "npuscope/runtime/session.h"

namespace npuscope {
namespace {

/// Floats as integers of the same order, with NaNs beyond both infinities. Its own inverse. A loop
/// over integer minima vectorizes, and one over floats may not.
std::int32_t ordered(std::int32_t bits) { return bits < 0 ? bits ^ 0x7FFFFFFF : bits; }

struct Extremes {
  std::int32_t low = std::numeric_limits<std::int32_t>::max();
  std::int32_t high = std::numeric_limits<std::int32_t>::min();

  void add(std::span<const float> values) {
    Extremes local = *this;
    for (const float value : values) {
      const std::int32_t key = ordered(std::bit_cast<std::int32_t>(value));
      local.low = std::min(local.low, key);
      local.high = std::max(local.high, key);
    }
    *this = local;
  }

  Range range() const {
    if (low > high) return {};
    const Range result{std::bit_cast<float>(ordered(low)), std::bit_cast<float>(ordered(high))};
    constexpr float nan = std::numeric_limits<float>::quiet_NaN();
    return std::isnan(result.min) || std::isnan(result.max) ? Range{nan, nan} : result;
  }
};

}  // namespace

std::vector<Range> measure_ranges(const Network& network, const FrameFeed& next_frame) {
  std::vector<Extremes> extremes(network.values.size());
  const auto observe = [&](ValueId id, std::span<const std::byte> bytes) {
    if (network.type(id).dtype != DType::float32) return;
    extremes[id].add({reinterpret_cast<const float*>(bytes.data()), bytes.size() / sizeof(float)});
  };
  Session session(network, {}, {.threads = 1, .observer = observe});
  std::optional<std::vector<Tensor>> frame = next_frame();
  require(frame.has_value(), "there is no data to calibrate on");
  for (; frame; frame = next_frame()) session.forward(*frame);

  std::vector<Range> ranges(extremes.size());
  std::ranges::transform(extremes, ranges.begin(), &Extremes::range);
  return ranges;
}

Calibrator calibrate_on(std::vector<std::vector<Tensor>> frames) {
  return [frames = std::move(frames)](const Network& network) {
    std::size_t next = 0;
    return measure_ranges(network, [&] {
      return next < frames.size() ? std::optional(frames[next++]) : std::nullopt;
    });
  };
}

}  // namespace npuscope
