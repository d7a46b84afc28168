#include "graph/ops/resampling.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "runtime/cpu/kernels.h"
#include "runtime/cpu/movement.h"

namespace npuscope::cpu {
namespace {

/// Keys' cubic convolution kernel.
float cubic_weight(float distance, float a) {
  const float x = std::fabs(distance);
  if (x <= 1) return ((a + 2) * x - (a + 3)) * x * x + 1;
  return x < 2 ? ((a * x - 5 * a) * x + 8 * a) * x - 4 * a : 0;
}

struct Tap {
  std::int64_t index = 0;
  float weight = 0;
};

/// A Resize along one axis. An output entry without taps lies outside the input.
struct Filter {
  AxisSplit input;
  std::vector<std::vector<Tap>> taps;
};

std::vector<Tap> taps_at(const Op& op, const ResizeAxis& axis, float x) {
  const bool cubic = op.get_string("mode") == "cubic";
  const float a = op.get_float("cubic_coeff_a", -0.75F);
  const bool antialias = op.get_int("antialias") != 0 && axis.scale < 1;
  const bool inside_only = op.get_int("exclude_outside") != 0;
  const float squeeze = antialias ? axis.scale : 1;
  const auto reach = static_cast<std::int64_t>(std::ceil((cubic ? 2 : 1) / squeeze));
  const auto below = static_cast<std::int64_t>(std::floor(x));
  std::vector<Tap> taps;
  float total = 0;
  for (std::int64_t i = below + 1 - reach; i <= below + reach; ++i) {
    const float distance = (static_cast<float>(i) - x) * squeeze;
    const float weight =
        cubic ? cubic_weight(distance, a) : std::max(0.0F, 1 - std::fabs(distance));
    if (weight == 0 || (inside_only && (i < 0 || i >= axis.input))) continue;
    taps.push_back({std::clamp<std::int64_t>(i, 0, axis.input - 1), weight});
    total += weight;
  }
  if (antialias || inside_only) {
    for (Tap& tap : taps) tap.weight /= total;
  }
  return taps;
}

Filter make_filter(const OpView& view, const ResizeAxis& axis, AxisSplit input) {
  const bool crops = view.op.get_string("coordinate_transformation_mode") == "tf_crop_and_resize";
  const bool nearest = view.op.get_string("mode", "nearest") == "nearest";
  const Floats coordinates = source_coordinates(view, axis);
  const Ints sources = nearest_sources(view, axis);
  Filter filter{input, {coordinates.size(), std::vector<Tap>()}};
  for (std::size_t i = 0; i < coordinates.size(); ++i) {
    const float x = coordinates[i];
    if (crops && !(x >= 0 && x <= static_cast<float>(axis.input - 1))) continue;
    filter.taps[i] = nearest ? std::vector<Tap>{{sources[i], 1}} : taps_at(view.op, axis, x);
  }
  return filter;
}

void apply(const Filter& filter, float outside, const float* in, float* out, Workers& workers) {
  const std::int64_t size = filter.input.size;
  const std::int64_t inner = filter.input.inner;
  const std::int64_t length = std::ssize(filter.taps);
  workers.split(filter.input.outer, length * inner, [&](std::int64_t begin, std::int64_t end, int) {
    for (std::int64_t line = begin; line < end; ++line) {
      const float* from = in + line * size * inner;
      float* to = out + line * length * inner;
      for (const std::vector<Tap>& taps : filter.taps) {
        const float start = taps.empty() ? outside : 0;
        if (inner == 1) {
          float sum = start;
          for (const Tap tap : taps) sum += tap.weight * from[tap.index];
          *to = sum;
        } else {
          std::fill_n(to, inner, start);
          for (const Tap tap : taps) {
            for (std::int64_t i = 0; i < inner; ++i)
              to[i] += tap.weight * from[tap.index * inner + i];
          }
        }
        to += inner;
      }
    }
  });
}

/// One axis after another, the last first.
Kernel make_resize(const OpView& view, Workers& workers) {
  if (picks_nearest(view.op)) return make_selection(view, workers);
  const std::vector<ResizeAxis> axes = resize_axes(view);
  std::vector<Filter> filters;
  Shape shape = view.shape();
  std::int64_t largest_between = 0;
  for (int i = view.rank(); i-- > 0;) {
    if (!axes[i].changes() && (i > 0 || !filters.empty())) continue;
    if (!filters.empty()) largest_between = std::max(largest_between, element_count(shape));
    filters.push_back(make_filter(view, axes[i], split_at(shape, i)));
    shape[i] = axes[i].output;
  }
  workers.reserve_staging(2 * largest_between * sizeof(float));
  return [&workers, filters, largest_between,
          outside = view.op.get_float("extrapolation_value")](const Operands& operands) {
    const float* in = operands.in();
    for (std::int64_t i = 0; i < std::ssize(filters); ++i) {
      float* out = i + 1 == std::ssize(filters)
                       ? operands.out()
                       : workers.staging<float>() + i % 2 * largest_between;
      apply(filters[i], outside, in, out, workers);
      in = out;
    }
  };
}

class GridAxis {
 public:
  GridAxis(const Op& op, std::int64_t size)
      : last_(static_cast<float>(size - 1)),
        aligned_(op.get_int("align_corners") != 0),
        reflects_(op.get_string("padding_mode") == "reflection"),
        zeros_(op.get_string("padding_mode", "zeros") == "zeros") {
    const std::string mode = op.get_string("mode");
    count_ = mode == "nearest" ? 1 : mode.ends_with("cubic") ? 4 : 2;
  }

  /// The taps for a coordinate, in which -1 and 1 are the input's edges. Gives their count.
  int taps(float normalized, std::array<Tap, 4>& result) const {
    float x = aligned_ ? (normalized + 1) / 2 * last_ : ((normalized + 1) * (last_ + 1) - 1) / 2;
    if (!(std::fabs(x) < 1e9F)) x = x > 0 ? 1e9F : -1e9F;
    if (count_ < 4 && !zeros_) x = inside(x);
    const float first =
        count_ == 1 ? std::nearbyint(x) : std::floor(x) - (count_ == 4 ? 1.0F : 0.0F);
    int used = 0;
    for (int k = 0; k < count_; ++k) {
      const float at = first + static_cast<float>(k);
      if (zeros_ && (at < 0 || at > last_)) continue;
      const float weight = count_ == 1   ? 1
                           : count_ == 2 ? 1 - std::fabs(at - x)
                                         : cubic_weight(at - x, -0.75F);
      result[used++] = {static_cast<std::int64_t>(inside(at)), weight};
    }
    return used;
  }

 private:
  float inside(float x) const {
    const float low = aligned_ ? 0 : -0.5F;
    const float width = last_ - 2 * low;
    if (reflects_ && width > 0 && (x < low || x > low + width)) {
      const float along = std::fmod(std::fabs(x - low), 2 * width);
      x = low + (along > width ? 2 * width - along : along);
    }
    return std::clamp(x, 0.0F, last_);
  }

  float last_;
  bool aligned_;
  bool reflects_;
  bool zeros_;
  int count_;
};

Kernel make_grid_sample(const OpView& view, Workers& workers) {
  const Shape& shape = view.shape();
  return [&workers, shape, points = product(view.shape(1), 1, 3),
          rows = GridAxis(view.op, shape[2]),
          columns = GridAxis(view.op, shape[3])](const Operands& operands) {
    workers.split(shape[0] * points, 8 * shape[1], [&](std::int64_t begin, std::int64_t end, int) {
      std::array<Tap, 4> across;
      std::array<Tap, 4> down;
      for (std::int64_t point = begin; point < end; ++point) {
        const int width = columns.taps(operands.in(1)[2 * point], across);
        const int height = rows.taps(operands.in(1)[2 * point + 1], down);
        for (std::int64_t c = 0; c < shape[1]; ++c) {
          const std::int64_t plane = point / points * shape[1] + c;
          float sum = 0;
          for (const Tap y : std::span(down).first(height)) {
            const float* row = operands.in() + (plane * shape[2] + y.index) * shape[3];
            for (const Tap x : std::span(across).first(width))
              sum += y.weight * x.weight * row[x.index];
          }
          operands.out()[plane * points + point % points] = sum;
        }
      }
    });
  };
}

}  // namespace

void add_resampling_kernels(KernelTable& table) {
  table.insert({{"GridSample", make_grid_sample}, {"Resize", make_resize}});
}

}  // namespace npuscope::cpu
