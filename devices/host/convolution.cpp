// Convolutions and products with constant weights. A task widens a band of the input to int16, with
// its padding and all channels of a pixel side by side, and runs blocks of filters over it.

#include <algorithm>
#include <cstdlib>
#include <functional>
#include <utility>

#include "devices/host/filters.h"
#include "graph/errors.h"
#include "graph/ops/product.h"
#include "graph/ops/window.h"

namespace npuscope::host {
namespace {

/// A transposed convolution is an ordinary one with a mirrored kernel, over an input whose pixels
/// are `spacing` apart.
struct Axis : WindowAxis {
  std::int64_t spacing = 1;

  std::int64_t reach(std::int64_t outputs) const { return (outputs - 1) * stride + span(); }
  bool slides() const { return kernel != 1 || stride != 1 || pad_begin != 0 || input != output; }
};

Axis ordinary_axis(const WindowAxis& axis, bool transposed) {
  Axis result{axis};
  if (transposed) {
    result.spacing = std::exchange(result.stride, 1);
    result.pad_begin = axis.span() - 1 - axis.pad_begin;
  }
  return result;
}

/// Where a feature map's elements are. One with a single pixel an image is taken as one image with
/// a pixel each, since filters are best run over many pixels at once.
struct Strides {
  std::int64_t tile;
  std::int64_t image;
  std::int64_t block;
  std::int64_t pixel;
  Encoding encoding;

  Strides(const TensorType& type, bool images_as_pixels) : encoding(Encoding::of(type)) {
    const Tiled tiled(type);
    tile = tiled.tile;
    image = tiled.offset(1, 0);
    block = tiled.pixels * tile;
    pixel = images_as_pixels ? image : tile;
  }

  std::int64_t bytes_to(std::int64_t n, std::int64_t channel, std::int64_t at) const {
    return (n * image + channel / tile * block + at * pixel + channel % tile) * encoding.bytes();
  }
};

struct Geometry {
  std::int64_t images = 1;
  bool images_as_pixels = false;
  std::int64_t groups = 1;
  std::int64_t in_channels = 1;   ///< Of one group.
  std::int64_t out_channels = 1;  ///< Of one group.
  Axis rows;
  Axis columns;

  std::int64_t filters() const { return groups * out_channels; }
  std::int64_t taps() const { return rows.kernel * columns.kernel; }
  std::int64_t pixel_size() const { return round_up(groups * in_channels, 4); }
  std::int64_t row_size() const { return columns.reach(columns.output) * pixel_size(); }

  /// Without a window, pixels can be cut into bands anywhere.
  void flatten_if_pointwise() {
    if (rows.slides() || columns.slides()) return;
    const std::int64_t pixels = rows.input * columns.input;
    images_as_pixels = pixels == 1;
    rows = columns = {};
    rows.input = rows.output = images_as_pixels ? std::exchange(images, 1) : pixels;
  }
};

/// The offset in the op's weights of a filter's weight for a channel of its group and a tap.
using WeightOffset =
    std::function<std::int64_t(std::int64_t filter, std::int64_t channel, std::int64_t tap)>;

/// A block of filters reads the input channels of all the groups that it has a filter of, with zero
/// weights for those of the others.
PackedFilters pack(const OpView& view, const Geometry& shape, const WeightOffset& offset_of) {
  const ProductConstants constants(view, shape.filters());
  const std::int64_t width = simd().block_filters;
  const auto channels_of = [&](std::int64_t block) {
    const std::int64_t last = std::min((block + 1) * width, shape.filters()) - 1;
    const std::int64_t end = (last / shape.out_channels + 1) * shape.in_channels;
    return std::pair(block * width / shape.out_channels * shape.in_channels, end);
  };
  const auto pairs_of = [&](std::int64_t block) {
    const auto [begin, end] = channels_of(block);
    return std::pair(begin / 2,
                     (shape.groups == 1 ? shape.pixel_size() / 2 : ceil_div(end, 2)) - begin / 2);
  };

  require(shape.rows.span() * shape.row_size() < std::int64_t{1} << 30,
          "its window is too large for the simulator");
  std::vector<std::vector<Run>> runs(ceil_div(shape.filters(), width));
  for (std::int64_t block = 0; block < std::ssize(runs); ++block) {
    const auto [first, pairs] = pairs_of(block);
    for (std::int64_t tap = 0; tap < shape.taps(); ++tap) {
      const std::int64_t offset =
          tap / shape.columns.kernel * shape.rows.dilation * shape.row_size() +
          tap % shape.columns.kernel * shape.columns.dilation * shape.pixel_size();
      runs[block].push_back(
          {static_cast<std::int32_t>(offset + 2 * first), static_cast<std::int32_t>(pairs)});
    }
  }

  std::vector<std::int32_t> weights;
  const auto read_filter = [&](std::int64_t filter) {
    const auto [first, pairs] = pairs_of(filter / width);
    weights.assign(shape.taps() * 2 * pairs, 0);
    const std::int64_t start = filter / shape.out_channels * shape.in_channels - 2 * first;
    const std::int64_t step =
        shape.in_channels > 1 ? offset_of(filter, 1, 0) - offset_of(filter, 0, 0) : 0;
    for (std::int64_t tap = 0; tap < shape.taps(); ++tap) {
      const std::int64_t offset = offset_of(filter, 0, tap);
      for (std::int64_t c = 0; c < shape.in_channels; ++c)
        weights[tap * 2 * pairs + start + c] = constants.weight(offset + c * step);
    }
  };
  const Encoding input = Encoding::of(view.input(0));
  bool wide = false;
  for (std::int64_t filter = 0; filter < shape.filters() && !wide; ++filter) {
    read_filter(filter);
    std::int64_t total = 0;
    for (const std::int32_t weight : weights) total += std::abs(weight);
    wide = needs_wide_sums(total, input, constants.bias[filter]);
  }
  PackedFilters packed(std::move(runs), constants.multipliers, input.zero_point, wide);
  for (std::int64_t filter = 0; filter < shape.filters(); ++filter) {
    read_filter(filter);
    packed.set(filter, weights, constants.bias[filter]);
  }
  return packed;
}

class Convolution {
 public:
  Convolution(const OpView& view, Workers& workers, const Geometry& shape,
              const WeightOffset& offset_of)
      : simd_(simd()),
        workers_(workers),
        shape_(shape),
        input_(view.input(0), shape.images_as_pixels),
        output_(view.output(), shape.images_as_pixels),
        filters_(pack(view, shape, offset_of)) {
    divide_work();
    for (std::int64_t y = 0; y < band_rows_; ++y) {
      for (std::int64_t x = 0; x < shape.columns.output; ++x) {
        windows_.push_back(y * shape.rows.stride * shape.row_size() +
                           x * shape.columns.stride * shape.pixel_size());
      }
    }
    workers.reserve_scratch(shape.rows.reach(band_rows_) * shape.row_size() * sizeof(std::int16_t));
  }

  void operator()(const Operands& operands) const {
    workers_.run(shape_.images * bands_ * parts_, [&](std::int64_t task, int worker) {
      const std::int64_t part = task % parts_;
      const std::int64_t first_row = task / parts_ % bands_ * band_rows_;
      const std::int64_t image = task / parts_ / bands_;
      const std::int64_t rows = std::min(band_rows_, shape_.rows.output - first_row);
      auto* band = workers_.scratch<std::int16_t>(worker);
      unpack(operands.inputs[0], image, first_row, rows, band);
      const auto windows = std::span(windows_).first(rows * shape_.columns.output);
      for (std::int64_t block = filters_.blocks() * part / parts_;
           block < filters_.blocks() * (part + 1) / parts_; ++block) {
        std::byte* to = operands.outputs[0] + output_.bytes_to(image, block * simd_.block_filters,
                                                               first_row * shape_.columns.output);
        simd_.multiply(
            filters_.block(block), band, windows,
            {to, output_.pixel, std::min(simd_.block_filters, output_.tile), output_.encoding});
      }
    });
  }

 private:
  /// A band should stay in the cache while all filters pass over it, yet have enough pixels to pay
  /// for fetching them. Where that leaves too few bands for the threads, filters are shared out.
  void divide_work() {
    constexpr std::int64_t least_pixels = 96;
    const Axis& rows = shape_.rows;
    const std::int64_t cache_elements = shape_.taps() == 1 ? 12 * 1024 : 64 * 1024;
    const std::int64_t least_rows =
        std::max(ceil_div(least_pixels, shape_.columns.output), rows.span() / rows.stride);
    const std::int64_t macs = shape_.images * rows.output * shape_.columns.output *
                              shape_.filters() * shape_.in_channels * shape_.taps();
    const std::int64_t threads = macs < 200'000 ? 1 : workers_.threads();

    band_rows_ = (cache_elements / shape_.row_size() - rows.span()) / rows.stride + 1;
    if (threads > 1)
      band_rows_ = std::min(band_rows_, ceil_div(shape_.images * rows.output, 4 * threads));
    bands_ = std::max<std::int64_t>(1, rows.output / std::max(band_rows_, least_rows));
    band_rows_ = ceil_div(rows.output, bands_);
    if (shape_.columns.output == 1) band_rows_ = std::min(round_up(band_rows_, 6), rows.output);
    bands_ = ceil_div(rows.output, band_rows_);
    const std::int64_t tasks = shape_.images * bands_;
    if (threads > 1 && tasks < 4 * threads)
      parts_ = std::min(filters_.blocks(), tasks < threads ? 2 * threads : threads);
  }

  void widen(const std::byte* input, std::int64_t image, std::int64_t pixel, std::int64_t count,
             std::int16_t* to, std::int64_t to_stride) const {
    for (std::int64_t c = 0; c < shape_.pixel_size(); c += input_.tile) {
      simd_.widen(input + input_.bytes_to(image, c, pixel), input_.encoding.is_int16, input_.pixel,
                  to + c, to_stride, count, std::min(input_.tile, shape_.pixel_size() - c));
    }
  }

  void unpack(const std::byte* input, std::int64_t image, std::int64_t first_row, std::int64_t rows,
              std::int16_t* band) const {
    const Axis& down = shape_.rows;
    const Axis& across = shape_.columns;
    const std::int64_t pixel_size = shape_.pixel_size();
    if (!down.slides() && !across.slides() && across.input == 1)
      return widen(input, image, first_row, rows, band, pixel_size);

    const auto padding = static_cast<std::int16_t>(input_.encoding.zero_point);
    const std::int64_t row_size = shape_.row_size();
    // The input columns that land inside the band.
    const std::int64_t begin =
        across.pad_begin >= 0 ? 0 : ceil_div(-across.pad_begin, across.spacing);
    const std::int64_t end = std::min(
        across.input, ceil_div(across.reach(across.output) - across.pad_begin, across.spacing));
    for (std::int64_t y = 0; y < down.reach(rows); ++y, band += row_size) {
      if (down.kernel == 1 && y % down.stride != 0) continue;
      const std::int64_t spaced = down.position(first_row, 0) + y;
      const std::int64_t source = spaced / down.spacing;
      if (spaced < 0 || spaced % down.spacing != 0 || source >= down.input || begin >= end) {
        std::fill_n(band, row_size, padding);
        continue;
      }
      std::int16_t* first = band + (begin * across.spacing + across.pad_begin) * pixel_size;
      std::fill(band, first, padding);
      std::fill(across.spacing == 1 ? first + (end - begin) * pixel_size : first, band + row_size,
                padding);
      widen(input, image, source * across.input + begin, end - begin, first,
            across.spacing * pixel_size);
    }
  }

  const Simd& simd_;
  Workers& workers_;
  Geometry shape_;
  Strides input_;
  Strides output_;
  PackedFilters filters_;
  std::int64_t band_rows_ = 1;
  std::int64_t bands_ = 1;
  std::int64_t parts_ = 1;
  Ints windows_;  ///< Where the window of each pixel of a band starts.
};

}  // namespace

Kernel make_convolution(const OpView& view, Workers& workers) {
  const ConvShape conv = conv_shape(view);
  if (!conv.transposed && conv.in_channels == 1 && conv.out_channels == 1)
    return make_depthwise(view, workers);
  Geometry shape{conv.batch,        false,
                 conv.groups,       conv.in_channels,
                 conv.out_channels, ordinary_axis(conv.window[0], conv.transposed)};
  if (conv.window.size() == 2) shape.columns = ordinary_axis(conv.window[1], conv.transposed);
  shape.flatten_if_pointwise();
  return Convolution(view, workers, shape,
                     [&](std::int64_t filter, std::int64_t channel, std::int64_t tap) {
                       return conv.weight_offset(filter, channel) +
                              (conv.transposed ? conv.taps() - 1 - tap : tap);
                     });
}

Kernel make_weighted_matmul(const OpView& view, Workers& workers) {
  const MatMulShape matmul = matmul_shape(view);
  Geometry shape{element_count(matmul.batch) * matmul.rows, false, 1, matmul.depth, matmul.columns};
  shape.flatten_if_pointwise();
  return Convolution(view, workers, shape,
                     [&](std::int64_t filter, std::int64_t channel, std::int64_t) {
                       return matmul.right_offset(channel, filter);
                     });
}

}  // namespace npuscope::host
