#pragma once

#include <algorithm>
#include <array>
#include <cstdint>

#include "graph/ops/schema.h"

namespace npuscope::cpu {

/// The strides of a dense tensor of `shape` when it is broadcast to `rank` dimensions.
inline Ints broadcast_strides(const Shape& shape, int rank) {
  const Shape full = with_rank(shape, rank);
  Ints strides = row_major_strides(full);
  for (int i = 0; i < rank; ++i) strides[i] *= full[i] == 1 ? 0 : 1;
  return strides;
}

/// Walks a shape in row-major order, a row at a time, keeping the offsets of N strided operands.
/// Axes that every operand steps through evenly are merged, so rows are as long as they can be.
template <std::size_t N>
class StridedLoop {
 public:
  using Offsets = std::array<std::int64_t, N>;

  StridedLoop(const Shape& shape, const std::array<Ints, N>& strides)
      : count_(element_count(shape)) {
    for (std::size_t i = shape.size(); i-- > 0;) {
      if (shape[i] == 1) continue;
      Axis axis{shape[i]};
      bool merges = !axes_.empty();
      for (std::size_t k = 0; k < N; ++k) {
        axis.strides[k] = strides[k][i];
        merges = merges && axis.strides[k] == axes_.back().strides[k] * axes_.back().size;
      }
      if (merges) {
        axes_.back().size *= axis.size;
      } else {
        axes_.push_back(axis);
      }
    }
    if (axes_.empty()) axes_.push_back({1});
  }

  std::int64_t count() const { return count_; }
  /// The operands' strides within a row.
  const Offsets& steps() const { return axes_.front().strides; }

  /// Calls `row(position, offsets, length)` for the elements in [begin, end).
  template <typename Row>
  void visit(std::int64_t begin, std::int64_t end, Row&& row) const {
    if (begin >= end) return;
    std::array<std::int64_t, 64> index;  // Each axis is at least 2 long, and counts end at 2^40.
    Offsets offsets{};
    std::int64_t rest = begin;
    for (std::size_t i = 0; i < axes_.size(); ++i) {
      index[i] = rest % axes_[i].size;
      rest /= axes_[i].size;
      advance(offsets, i, index[i]);
    }
    while (begin < end) {
      const std::int64_t length = std::min(end - begin, axes_[0].size - index[0]);
      row(begin, offsets, length);
      begin += length;
      for (std::size_t i = 0; i < axes_.size(); ++i) {
        if (i > 0 && index[i] + 1 < axes_[i].size) {
          ++index[i];
          advance(offsets, i, 1);
          break;
        }
        advance(offsets, i, -index[i]);
        index[i] = 0;
      }
    }
  }

 private:
  struct Axis {
    std::int64_t size;
    Offsets strides{};
  };

  void advance(Offsets& offsets, std::size_t axis, std::int64_t by) const {
    for (std::size_t k = 0; k < N; ++k) offsets[k] += by * axes_[axis].strides[k];
  }

  std::int64_t count_;
  std::vector<Axis> axes_;  ///< Innermost first.
};

}  // namespace npuscope::cpu
