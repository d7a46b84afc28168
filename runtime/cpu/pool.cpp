#include <limits>

#include "graph/ops/window.h"
#include "runtime/cpu/kernels.h"

namespace npuscope::cpu {
namespace {

/// The windows of a pooling op, over three spatial axes.
class Windows {
 public:
  /// Along one axis: the input positions that one window covers, and how many it averages over.
  struct Extent {
    Ints positions;
    std::int64_t divisor = 0;
  };

  Windows(const OpView& view, Workers& workers)
      : workers_(workers),
        axes_(with_rank(pool_window(view), 3)),
        planes_(product(view.shape(), 0, 2)) {
    for (const WindowAxis& axis : axes_) {
      std::vector<Extent>& extents = extents_.emplace_back(axis.output);
      for (std::int64_t i = 0; i < axis.output; ++i) {
        for (std::int64_t tap = 0; tap < axis.kernel; ++tap) {
          const std::int64_t position = axis.position(i, tap);
          if (position >= 0 && position < axis.input) extents[i].positions.push_back(position);
        }
        extents[i].divisor = axis.taps_inside(i, view.op.get_int("count_include_pad") != 0);
      }
      in_plane_ *= axis.input;
      out_plane_ *= axis.output;
    }
  }

  /// Calls `pool(output offset, divisor, taps)` for each window. `taps(visit)` calls `visit` with
  /// the offset of each input element in the window, in row-major order.
  template <typename Pool>
  void each(Pool pool) const {
    workers_.split(planes_, 4 * in_plane_, [&](std::int64_t begin, std::int64_t end, int) {
      std::int64_t out = begin * out_plane_;
      for (std::int64_t plane = begin; plane < end; ++plane) {
        for (const Extent& depth : extents_[0]) {
          for (const Extent& height : extents_[1]) {
            for (const Extent& width : extents_[2]) {
              pool(out++, depth.divisor * height.divisor * width.divisor, [&](auto visit) {
                for (const std::int64_t z : depth.positions) {
                  for (const std::int64_t y : height.positions) {
                    const std::int64_t row =
                        plane * in_plane_ + (z * axes_[1].input + y) * axes_[2].input;
                    for (const std::int64_t x : width.positions) visit(row + x);
                  }
                }
              });
            }
          }
        }
      }
    });
  }

  /// The same element's offset if the spatial axes were stored in reverse order.
  std::int64_t column_major(std::int64_t offset) const {
    std::int64_t rest = offset % in_plane_;
    std::int64_t reversed = 0;
    for (std::size_t i = 3; i-- > 0; rest /= axes_[i].input)
      reversed = reversed * axes_[i].input + rest % axes_[i].input;
    return offset - offset % in_plane_ + reversed;
  }

 private:
  Workers& workers_;
  Window axes_;
  std::vector<std::vector<Extent>> extents_;
  std::int64_t planes_;
  std::int64_t in_plane_ = 1;
  std::int64_t out_plane_ = 1;
};

template <typename T>
Kernel max_pool_of(const OpView& view, Workers& workers) {
  return [windows = Windows(view, workers),
          reversed = view.op.get_int("storage_order") != 0](const Operands& operands) {
    const T* in = operands.in<T>();
    T* out = operands.out<T>();
    auto* indices = operands.out<std::int64_t>(1);
    windows.each([&](std::int64_t at, std::int64_t, auto taps) {
      T best = std::numeric_limits<T>::lowest();
      taps([&](std::int64_t offset) { best = std::max(best, in[offset]); });
      out[at] = best;
      if (indices == nullptr) return;
      std::int64_t first = -1;
      taps([&](std::int64_t offset) { first = first < 0 && in[offset] == best ? offset : first; });
      indices[at] = reversed && first >= 0 ? windows.column_major(first) : first;
    });
  };
}

Kernel make_max_pool(const OpView& view, Workers& workers) {
  if (view.dtype() == DType::int8) return max_pool_of<std::int8_t>(view, workers);
  if (view.dtype() == DType::uint8) return max_pool_of<std::uint8_t>(view, workers);
  return max_pool_of<float>(view, workers);
}

template <typename Sum>
Kernel average_pool_of(const OpView& view, Workers& workers) {
  return [windows = Windows(view, workers)](const Operands& operands) {
    const float* in = operands.in();
    float* out = operands.out();
    windows.each([&](std::int64_t at, std::int64_t divisor, auto taps) {
      Sum sum = 0;
      taps([&](std::int64_t offset) { sum += in[offset]; });
      out[at] = static_cast<float>(sum / static_cast<Sum>(std::max<std::int64_t>(divisor, 1)));
    });
  };
}

/// The NPU sums in float32. That would lose too much over a large float feature map.
Kernel make_average_pool(const OpView& view, Workers& workers) {
  return view.output().quantization ? average_pool_of<float>(view, workers)
                                    : average_pool_of<double>(view, workers);
}

}  // namespace

void add_pool_kernels(KernelTable& table) {
  table.insert({{"AveragePool", make_average_pool}, {"MaxPool", make_max_pool}});
}

}  // namespace npuscope::cpu
