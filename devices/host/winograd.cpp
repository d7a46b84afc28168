// A 3 x 3 convolution with a stride of 1, by Winograd's F(2 x 2, 3 x 3) or F(4 x 4, 3 x 3): 16 or
// 36 products a channel for a square of outputs, in place of 36 or 144.
//
// It is exact. The transform of the weights has fractions, so it is scaled by 2 or 24 on each axis,
// and what comes out is 4 or 576 times the true sum, modulo 2^32. That gives the sum modulo 2^30 or
// 2^26, and so the sum itself wherever the weights prove that it is small enough. Transformed
// inputs are at most 100 times a number of 9 bits, and fit in int16; transformed weights are
// checked.
//
// int16 numbers are two digits each, and their product takes three such convolutions (Karatsuba).

#include <algorithm>
#include <array>
#include <cstdlib>
#include <optional>

#include "devices/host/bands.h"
#include "devices/host/filters.h"
#include "devices/host/winograd_loops.h"

namespace npuscope::host {
namespace {

using Taps = std::array<std::int32_t, 9>;
using WeightPoints = std::array<std::int32_t, 36>;

/// The last point of the larger square has half its weight here, and is doubled in the sums.
template <int Side>
std::array<std::int32_t, Side + 2> spread(std::int32_t a, std::int32_t b, std::int32_t c) {
  if constexpr (Side == 2) {
    return {2 * a, a + b + c, a - b + c, 2 * c};
  } else {
    return {6 * a, -4 * (a + b + c), -4 * (a - b + c), a + 2 * b + 4 * c, a - 2 * b + 4 * c,
            12 * c};
  }
}

template <int Side>
void transform(const Taps& taps, WeightPoints& points) {
  const auto top = spread<Side>(taps[0], taps[1], taps[2]);
  const auto middle = spread<Side>(taps[3], taps[4], taps[5]);
  const auto bottom = spread<Side>(taps[6], taps[7], taps[8]);
  for (int x = 0; x < Side + 2; ++x) {
    const auto column = spread<Side>(top[x], middle[x], bottom[x]);
    for (int y = 0; y < Side + 2; ++y) points[y * (Side + 2) + x] = column[y];
  }
}

/// The weights of a layer, by digit.
struct Digits {
  const ProductConstants& constants;
  std::int64_t filters;
  std::int64_t channels;
  bool is_split;

  Taps taps(std::int64_t filter, std::int64_t channel, Digit digit) const {
    Taps result;
    for (std::int64_t tap = 0; tap < 9; ++tap) {
      const std::int32_t weight = constants.weight((filter * channels + channel) * 9 + tap);
      const std::int32_t high = is_split ? (weight + 128) >> 8 : weight;
      const std::int32_t low = weight - 256 * high;
      result[tap] = (digit == Digit::low ? 0 : high) + (digit == Digit::high ? 0 : low);
    }
    return result;
  }

  /// Cuts the channels so that no filter's sum in one pass can be too large to tell. Empty if
  /// that cannot be done.
  std::vector<Pass> passes(int side) const {
    std::vector<Pass> all;
    const std::array<std::pair<Digit, double>, 3> karatsuba = {
        {{Digit::high, 65536 - 256}, {Digit::low, 1 - 256}, {Digit::both, 256}}};
    for (const auto& [digit, factor] : std::span(karatsuba).first(is_split ? 3 : 1)) {
      const std::int64_t most = (1 << (side == 2 ? 29 : 25)) / (digit == Digit::both ? 256 : 128);
      Ints totals(filters);
      Ints added(filters);
      all.push_back({digit, 0, 0, is_split ? factor : 1});
      for (std::int64_t first = 0; first < channels; first += 4) {
        bool fits = true;
        for (std::int64_t f = 0; f < filters; ++f) {
          added[f] = 0;
          for (std::int64_t c = first; c < std::min(first + 4, channels); ++c) {
            for (const std::int32_t weight : taps(f, c, digit)) added[f] += std::abs(weight);
          }
          if (added[f] >= most) return {};
          fits = (totals[f] += added[f]) < most && fits;
        }
        if (!fits) {
          totals = added;
          all.push_back({digit, first, 0, all.back().factor});
        }
        all.back().pairs += 2;
      }
    }
    return all;
  }
};

/// As `WinogradProduct` takes them. Null if a transformed weight is too large for int16.
std::shared_ptr<HostBuffer> pack(const Digits& digits, int side, std::span<const Pass> passes,
                                 std::int64_t block_size) {
  const ProductLoops& loops = product_loops();
  const std::int64_t width = loops.block_filters;
  const std::int64_t blocks = ceil_div(digits.filters, width);
  const int count = (side + 2) * (side + 2);
  auto buffer = std::make_shared<HostBuffer>((blocks * block_size + block_size / count) *
                                             sizeof(std::int16_t));
  auto* to = reinterpret_cast<std::int16_t*>(buffer->data());
  WeightPoints points{};
  bool fits = true;
  for (std::int64_t first = 0; first < digits.filters; first += width) {
    for (const Pass& pass : passes) {
      const std::int64_t point_size = 2 * pass.pairs * width;
      for (std::int64_t c = 0; c < std::min(2 * pass.pairs, digits.channels - pass.first_channel);
           ++c) {
        for (std::int64_t f = 0; f < std::min(width, digits.filters - first); ++f) {
          const Taps taps = digits.taps(first + f, pass.first_channel + c, pass.digit);
          (side == 2 ? transform<2> : transform<4>)(taps, points);
          std::int16_t* slot = to + (c / 2 * width + loops.lane_of(f)) * 2 + c % 2;
          for (int i = 0; i < count; ++i) {
            slot[i * point_size] = static_cast<std::int16_t>(points[i]);
            fits = fits && std::abs(points[i]) < 32768;
          }
        }
      }
      to += count * point_size;
    }
  }
  return fits ? buffer : nullptr;
}

/// The weights, ready for one size of square.
struct Transformed {
  int side;
  std::vector<Pass> passes;
  std::int64_t block_size;
  std::shared_ptr<HostBuffer> weights;

  std::int64_t points() const { return std::int64_t{side + 2} * (side + 2); }
};

std::optional<Transformed> transformed(const Digits& digits, int side) {
  Transformed result{side, digits.passes(side), 0, nullptr};
  if (result.passes.empty()) return std::nullopt;
  for (const Pass& pass : result.passes)
    result.block_size += result.points() * 2 * pass.pairs * product_loops().block_filters;
  result.weights = pack(digits, side, result.passes, result.block_size);
  if (!result.weights) return std::nullopt;
  return result;
}

class Winograd {
 public:
  Winograd(const OpView& view, Workers& workers, const Digits& digits, Transformed filters)
      : loops_(winograd_loops()),
        width_(product_loops().block_filters),
        workers_(workers),
        filters_(std::move(filters)),
        output_(view.output()),
        to_(Encoding::of(view.output())),
        rescales_(rescales_of(digits, Encoding::of(view.input(0)), filters_.passes.size() > 1)) {
    const Window window = conv_shape(view).window;
    const Tiled input(view.input(0));
    input_ = {nullptr,         Encoding::of(view.input(0)),
              digits.channels, input.tile,
              window[0].input, window[1].input};
    result_row_ = window[1].output * output_.tile;
    const std::int64_t side = filters_.side;
    for (std::int64_t n = 0; n < input.outer; ++n) {
      for (std::int64_t y = 0; y < window[0].output; y += side) {
        for (std::int64_t x = 0; x < window[1].output; x += side) {
          squares_.push_back({input.offset(n, 0), window[0].position(y, 0),
                              window[1].position(x, 0),
                              output_.offset(n, 0, y * window[1].output + x),
                              static_cast<std::int32_t>(std::min(side, window[0].output - y)),
                              static_cast<std::int32_t>(std::min(side, window[1].output - x))});
        }
      }
    }
    divide_work(digits);
  }

  void operator()(const Operands& operands) {
    input_.data = operands.inputs[0];
    tasks_.run(
        workers_,
        [&](std::int64_t band, std::int16_t* scratch) {
          loops_.transform(input_, points_of(band, scratch));
        },
        [&](std::int64_t band, std::int64_t block, std::int16_t* scratch) {
          auto* bytes = reinterpret_cast<std::byte*>(scratch);
          loops_.multiply({reinterpret_cast<const std::int16_t*>(filters_.weights->data()) +
                               block * filters_.block_size,
                           filters_.passes,
                           rescales_.block(block),
                           points_of(band, scratch),
                           reinterpret_cast<std::int32_t*>(bytes + sums_at_),
                           reinterpret_cast<double*>(bytes + totals_at_),
                           {operands.outputs[0] + output_.offset(0, block * width_) * to_.bytes(),
                            std::min(width_, output_.tile), to_},
                           result_row_,
                           output_.tile});
        });
  }

 private:
  static Rescales rescales_of(const Digits& digits, Encoding input, bool wide) {
    Ints sums(digits.filters);
    const std::int64_t size = 9 * digits.channels;
    for (std::int64_t f = 0; f < digits.filters; ++f) {
      std::int64_t total = 0;
      for (std::int64_t i = f * size; i < (f + 1) * size; ++i) {
        sums[f] += digits.constants.weight(i);
        total += std::abs(digits.constants.weight(i));
      }
      wide = wide || needs_wide_sums(total, input, digits.constants.bias[f]);
    }
    Rescales rescales(digits.constants.multipliers, wide);
    const std::int64_t zero_point = input.zero_point - (digits.is_split ? 128 : 0);
    for (std::int64_t f = 0; f < digits.filters; ++f)
      rescales.set_bias(f, digits.constants.bias[f], zero_point * sums[f]);
    return rescales;
  }

  /// A band's points should stay in the second cache, but each band fetches all the weights anew.
  void divide_work(const Digits& digits) {
    const std::int64_t count = std::ssize(squares_);
    const std::int64_t blocks = ceil_div(digits.filters, width_);
    const std::int64_t threads = threads_for(count * blocks * filters_.block_size, workers_);
    const bool is_heavy = blocks * filters_.block_size > 256 * 1024;
    const std::int64_t bands = std::max<std::int64_t>(1, count / (is_heavy ? 36 : 12));
    band_squares_ = std::min(round_up(ceil_div(count, bands), 6), count);
    tasks_ = BandTasks(ceil_div(count, band_squares_), blocks, threads);

    // Odd numbers of cache lines keep the rows from fighting over a few sets.
    square_stride_ = round_up(digits.channels, 16) + (digits.channels % 512 == 0 ? 32 : 0);
    point_stride_ = (ceil_div(band_squares_ * square_stride_, 32) | 1) * 32;
    sums_at_ = (digits.is_split ? 3 : 1) * filters_.points() * point_stride_ * sizeof(std::int16_t);
    const std::size_t cells = band_squares_ * width_;
    totals_at_ = sums_at_ + cells * filters_.points() * sizeof(std::int32_t);
    workers_.reserve_scratch(totals_at_ + cells * filters_.side * filters_.side * sizeof(double));
  }

  Points points_of(std::int64_t band, std::int16_t* scratch) const {
    const std::span<const Square> rest = std::span(squares_).subspan(band * band_squares_);
    return {filters_.side, rest.first(std::min(band_squares_, std::ssize(rest))), scratch,
            square_stride_, point_stride_};
  }

  const WinogradLoops& loops_;
  std::int64_t width_;
  Workers& workers_;
  Transformed filters_;
  WinogradInput input_;
  Tiled output_;
  Encoding to_;
  Rescales rescales_;
  std::int64_t result_row_ = 0;
  std::vector<Square> squares_;
  std::int64_t band_squares_ = 0;
  std::int64_t square_stride_ = 0;
  std::int64_t point_stride_ = 0;
  std::size_t sums_at_ = 0;  ///< In bytes of scratch memory, as is the next.
  std::size_t totals_at_ = 0;
  BandTasks tasks_;
};

/// A layer's time for each channel and filter, in multiply-accumulates. A side of 0 stands for the
/// direct method. To fetch a weight costs about 4 of them, and to transform a point about 8.
double cost_of(const ConvShape& conv, int side, bool is_int16) {
  const auto outputs = [&](std::int64_t step) {
    return static_cast<double>(conv.batch * ceil_div(conv.window[0].output, step) *
                               ceil_div(conv.window[1].output, step));
  };
  if (side == 0) return 9 * (outputs(1) * (is_int16 ? 2 : 1) + 4);
  const double transforms =
      20.0 / static_cast<double>(conv.in_channels) + 8.0 / static_cast<double>(conv.out_channels);
  return (is_int16 ? 3 : 1) * (side + 2) * (side + 2) * (outputs(side) * (1 + transforms) + 4);
}

}  // namespace

Kernel make_winograd(const OpView& view, Workers& workers) {
  const ConvShape conv = conv_shape(view);
  const auto is_plain = [](const WindowAxis& axis) {
    return axis.kernel == 3 && axis.stride == 1 && axis.dilation == 1;
  };
  if (conv.transposed || conv.groups != 1 || view.input(0).layout.tile < 16 ||
      conv.window.size() != 2 || !std::ranges::all_of(conv.window, is_plain))
    return nullptr;

  const bool is_int16 = Encoding::of(view.input(0)).is_int16;
  std::array<int, 3> sides = {0, 2, 4};
  std::ranges::sort(sides, {}, [&](int side) { return cost_of(conv, side, is_int16); });
  const ProductConstants constants(view, conv.out_channels);
  const Digits digits{constants, conv.out_channels, conv.in_channels, is_int16};
  for (const int side : sides) {
    if (side == 0) break;
    if (std::optional<Transformed> filters = transformed(digits, side))
      return Winograd(view, workers, digits, std::move(*filters));
  }
  return nullptr;
}

}  // namespace npuscope::host
