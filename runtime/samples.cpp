#include "runtime/samples.h"

#include <algorithm>
#include <cmath>

namespace npuscope {

void Samples::add(std::chrono::nanoseconds time) {
  ++sums_.count;
  sums_.total += time;
  sums_.min = std::min(sums_.min, time);
  sums_.max = std::max(sums_.max, time);
  const double deviation = to_ms(time) - sums_.mean_ms;
  sums_.mean_ms = to_ms(sums_.total) / static_cast<double>(sums_.count);
  sums_.squared_deviations += deviation * (to_ms(time) - sums_.mean_ms);

  if (kept_.size() < capacity) return kept_.push_back(time);
  sums_.random_state = sums_.random_state * 6364136223846793005U + 1442695040888963407U;
  const std::uint64_t slot = (sums_.random_state >> 16) % static_cast<std::uint64_t>(sums_.count);
  if (slot < capacity) kept_[slot] = time;
}

void Samples::clear() {
  sums_ = {};
  kept_.clear();
}

Statistics Samples::statistics() const {
  if (sums_.count == 0) return {};
  std::vector<std::chrono::nanoseconds> sorted = kept_;
  std::ranges::sort(sorted);
  const auto percentile = [&](std::size_t percent) {
    return to_ms(sorted[sorted.size() * percent / 100]);
  };
  const auto freedom = static_cast<double>(std::max<std::int64_t>(sums_.count - 1, 1));
  return {sums_.mean_ms,    std::sqrt(std::max(sums_.squared_deviations, 0.0) / freedom),
          to_ms(sums_.min), percentile(50),
          percentile(90),   percentile(99),
          to_ms(sums_.max)};
}

}  // namespace npuscope
