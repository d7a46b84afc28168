#pragma once

#include <algorithm>
#include <array>
#include <cstdint>

#include "graph/ops/schema.h"

namespace npuscope::cpu {

/// A few lines of a float tensor, along the middle axis of a split. A sum in a fixed order waits
/// for each addition, so several are made side by side.
class LineGroup {
 public:
  static constexpr int most_lines = 6;
  using Sums = std::array<double, most_lines>;

  /// The lines from `first` on, but none from `end` on.
  LineGroup(const float* data, AxisSplit split, std::int64_t first, std::int64_t end)
      : split_(split), count_(static_cast<int>(std::min<std::int64_t>(most_lines, end - first))) {
    for (int line = 0; line < most_lines; ++line) {
      const std::int64_t number = first + std::min(line, count_ - 1);
      starts_[line] = data + number / split.inner * split.size * split.inner + number % split.inner;
    }
  }

  int count() const { return count_; }

  /// For each line, the sum of `term(element, line)` from its first element to its last.
  template <typename Term>
  Sums sums(Term term) const {
    Sums totals{};
    for (std::int64_t i = 0; i < split_.size; ++i) {
#pragma GCC unroll 6
      for (int line = 0; line < most_lines; ++line)
        totals[line] += term(starts_[line][i * split_.inner], line);
    }
    return totals;
  }

  Sums sums() const {
    return sums([](double x, int) { return x; });
  }

 private:
  AxisSplit split_;
  int count_;
  std::array<const float*, most_lines> starts_;
};

}  // namespace npuscope::cpu
