#pragma once

#include <chrono>
#include <cstdint>
#include <vector>

#include "npuscope/runtime/profile.h"

namespace npuscope {

using Clock = std::chrono::steady_clock;

inline double to_ms(std::chrono::nanoseconds time) {
  return static_cast<double>(time.count()) / 1e6;
}

/// Durations, in bounded memory and without allocating as they come. The mean, deviation and
/// extremes are of all; beyond `capacity`, percentiles are of a uniform random sample.
class Samples {
 public:
  static constexpr std::size_t capacity = 65536;

  Samples() { kept_.reserve(capacity); }

  void add(std::chrono::nanoseconds time);
  void clear();

  std::int64_t count() const { return sums_.count; }
  std::chrono::nanoseconds total() const { return sums_.total; }
  /// A percentile p is the sorted sample at floor(p x count).
  Statistics statistics() const;

 private:
  struct Sums {
    std::int64_t count = 0;
    std::chrono::nanoseconds total{0};
    std::chrono::nanoseconds min = std::chrono::nanoseconds::max();
    std::chrono::nanoseconds max{0};
    double mean_ms = 0;
    double squared_deviations = 0;
    std::uint64_t random_state = 1;
  };

  Sums sums_;
  std::vector<std::chrono::nanoseconds> kept_;
};

}  // namespace npuscope
