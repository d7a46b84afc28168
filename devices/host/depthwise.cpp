#include <algorithm>
#include <cstdlib>

#include "devices/host/filters.h"
#include "graph/ops/window.h"

namespace npuscope::host {
namespace {

class Depthwise {
 public:
  Depthwise(const OpView& view, Workers& workers)
      : simd_(simd()),
        workers_(workers),
        input_(view.input(0)),
        output_(view.output()),
        from_(Encoding::of(view.input(0))),
        to_(Encoding::of(view.output())) {
    const Window window = with_rank(conv_shape(view).window, 2);
    rows_ = window[0];
    columns_ = window[1];
    width_ = (columns_.output - 1) * columns_.stride + columns_.span();
    for (std::int64_t y = 0; y < rows_.kernel; ++y) {
      for (std::int64_t x = 0; x < columns_.kernel; ++x)
        taps_.push_back(y * rows_.dilation * width_ + x * columns_.dilation);
    }
    load_weights(view);

    // A band's padded input, for one vector of channels, should stay in the first cache.
    const std::int64_t row_bytes = width_ * simd_.depthwise_pixel_bytes;
    band_rows_ = std::max((24 * 1024 / row_bytes - rows_.span()) / rows_.stride + 1,
                          3 * rows_.span() / rows_.stride + 1);
    band_rows_ = ceil_div(rows_.output, ceil_div(rows_.output, band_rows_));
    workers.reserve_scratch(padded_rows(band_rows_) * row_bytes);
  }

  void operator()(const Operands& operands) const {
    const std::int64_t bands = ceil_div(rows_.output, band_rows_);
    const std::int64_t tile = input_.tile;
    const std::int64_t cost = 2 * band_rows_ * columns_.output * tile;
    workers_.split(
        input_.outer * input_.blocks * bands, cost,
        [&](std::int64_t begin, std::int64_t end, int worker) {
          for (std::int64_t task = begin; task < end; ++task) {
            const std::int64_t image = task / bands / input_.blocks;
            const std::int64_t channel = task / bands % input_.blocks * tile;
            const std::int64_t first_row = task % bands * band_rows_;
            const std::int64_t rows = std::min(band_rows_, rows_.output - first_row);
            simd_.depthwise(
                {operands.inputs[0] + input_.offset(image, channel) * from_.bytes(),
                 from_,
                 tile,
                 {padded_rows(rows), rows_.position(first_row, 0), rows_.input, rows, rows_.stride},
                 {width_, -columns_.pad_begin, columns_.input, columns_.output, columns_.stride},
                 taps_,
                 &weights_[channel * std::ssize(taps_)],
                 {wide_ ? nullptr : &bias_[channel], &wide_bias_[channel], &multipliers_[channel]},
                 {operands.outputs[0] +
                      output_.offset(image, channel, first_row * columns_.output) * to_.bytes(),
                  tile, std::min(tile, round_up(input_.channels - channel, 4)), to_},
                 workers_.scratch<std::byte>(worker)});
          }
        });
  }

 private:
  std::int64_t padded_rows(std::int64_t rows) const {
    return (rows - 1) * rows_.stride + rows_.span();
  }

  void load_weights(const OpView& view) {
    const ProductConstants constants(view, input_.channels);
    const std::int64_t padded = input_.blocks * input_.tile;
    const Tiled layout({1, input_.channels, std::ssize(taps_)}, input_.tile);
    weights_.resize(layout.count());
    bias_.resize(padded);
    wide_bias_.resize(padded);
    multipliers_ = constants.multipliers;
    multipliers_.resize(padded);
    for (std::int64_t c = 0; c < input_.channels; ++c) {
      std::int64_t total = 0;
      for (std::int64_t tap = 0; tap < layout.pixels; ++tap) {
        const std::int32_t weight = constants.weight(c * layout.pixels + tap);
        weights_[layout.offset(0, c, tap)] = static_cast<float>(weight);
        total += std::abs(weight);
      }
      bias_[c] = static_cast<std::int32_t>(constants.bias[c]);
      wide_bias_[c] = static_cast<double>(constants.bias[c]);
      wide_ = wide_ || total * largest_step(from_) >= 1 << 24 ||
              needs_wide_sums(total, from_, constants.bias[c]);
    }
  }

  const Simd& simd_;
  Workers& workers_;
  Tiled input_;
  Tiled output_;
  Encoding from_;
  Encoding to_;
  WindowAxis rows_;
  WindowAxis columns_;
  std::int64_t width_ = 0;  ///< Of the padded input.
  std::int64_t band_rows_ = 0;
  Ints taps_;
  bool wide_ = false;
  Floats weights_;
  std::vector<std::int32_t> bias_;
  std::vector<double> wide_bias_;
  Floats multipliers_;
};

}  // namespace

Kernel make_depthwise(const OpView& view, Workers& workers) { return Depthwise(view, workers); }

}  // namespace npuscope::host
