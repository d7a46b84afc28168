#include "devices/host/simd.h"

#include <algorithm>
#include <cstring>
#include <limits>
#include <type_traits>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "devices/host/simd.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "runtime/quantized_rows-inl.h"

HWY_BEFORE_NAMESPACE();
namespace npuscope::host::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;
using npuscope::HWY_NAMESPACE::load_widened;
using npuscope::HWY_NAMESPACE::store_rounded;

using IntTag = hn::ScalableTag<std::int32_t>;
using IntVector = hn::Vec<IntTag>;
constexpr std::int64_t lanes = hn::MaxLanes(IntTag());

/// Six pixels by two vectors of sums, two of weights and one input fill AVX2's sixteen registers.
constexpr std::int64_t block_pixels = 6;
constexpr std::int64_t block_filters = 2 * lanes;

template <typename From>
void widen_as(const From* from, std::int64_t from_stride, std::int16_t* to, std::int64_t to_stride,
              std::int64_t pixels, std::int64_t channels) {
  if (from_stride == channels && to_stride == channels) {
    channels *= pixels;
    pixels = 1;
  }
  const hn::CappedTag<std::int16_t, 16> many;
  const hn::CappedTag<std::int16_t, 4> few;
  for (; pixels > 0; --pixels, from += from_stride, to += to_stride) {
    std::int64_t c = 0;
    const auto copy = [&]<typename D>(D d) HWY_ATTR {
      for (constexpr std::int64_t step = hn::MaxLanes(D()); c + step <= channels; c += step) {
        if constexpr (sizeof(From) == 1) {
          hn::StoreU(hn::PromoteTo(d, hn::LoadU(hn::Rebind<From, D>(), from + c)), d, to + c);
        } else {
          hn::StoreU(hn::LoadU(d, from + c), d, to + c);
        }
      }
    };
    copy(many);
    copy(few);
  }
}

void widen(const std::byte* from, bool is_int16, std::int64_t from_stride, std::int16_t* to,
           std::int64_t to_stride, std::int64_t pixels, std::int64_t channels) {
  if (is_int16)
    return widen_as(reinterpret_cast<const std::int16_t*>(from), from_stride, to, to_stride, pixels,
                    channels);
  widen_as(reinterpret_cast<const std::int8_t*>(from), from_stride, to, to_stride, pixels,
           channels);
}

/// Each lane of `a` and `b` is two int16. Adds both their products to `sum`, modulo 2^32.
HWY_INLINE IntVector add_pair_products(IntVector sum, IntVector a, IntVector b) {
#if HWY_TARGET == HWY_SCALAR
  const std::int64_t low =
      std::int64_t{static_cast<std::int16_t>(a.raw)} * static_cast<std::int16_t>(b.raw);
  return hn::Set(IntTag(), static_cast<std::int32_t>(sum.raw + low +
                                                     std::int64_t{a.raw >> 16} * (b.raw >> 16)));
#else
  const hn::Repartition<std::int16_t, IntTag> halves;
  IntVector second = hn::Zero(IntTag());
  const IntVector first = hn::ReorderWidenMulAccumulate(
      IntTag(), hn::BitCast(halves, a), hn::BitCast(halves, b), hn::Zero(IntTag()), second);
  return hn::Add(sum, hn::RearrangeToOddPlusEven(first, second));
#endif
}

HWY_INLINE IntVector broadcast_pair(const std::int16_t* from) {
  std::int32_t pair = 0;
  std::memcpy(&pair, from, sizeof(pair));
  return hn::Set(IntTag(), pair);
}

HWY_INLINE IntVector load_pairs(const std::int16_t* from) {
#if HWY_TARGET == HWY_SCALAR
  return broadcast_pair(from);
#else
  return hn::BitCast(IntTag(), hn::LoadU(hn::Repartition<std::int16_t, IntTag>(), from));
#endif
}

/// Writes `sums` as [pixel][filter], and gives the weights after those that it used.
template <int Pixels>
HWY_NOINLINE const std::int16_t* accumulate(std::span<const Run> runs, const std::int16_t* weights,
                                            const std::int16_t* const* windows,
                                            std::int32_t* sums) {
  IntVector left[Pixels];
  IntVector right[Pixels];
  const std::int16_t* start[Pixels];
#pragma GCC unroll 8
  for (int p = 0; p < Pixels; ++p) {
    left[p] = right[p] = hn::Zero(IntTag());
    start[p] = windows[p];
  }
  for (const Run run : runs) {
    const std::int64_t end = run.offset + 2 * std::int64_t{run.pairs};
    for (std::int64_t at = run.offset; at < end; at += 2, weights += 2 * block_filters) {
      const IntVector left_weights = load_pairs(weights);
      const IntVector right_weights = load_pairs(weights + 2 * lanes);
#pragma GCC unroll 8
      for (int p = 0; p < Pixels; ++p) {
        const IntVector input = broadcast_pair(start[p] + at);
        left[p] = add_pair_products(left[p], input, left_weights);
        right[p] = add_pair_products(right[p], input, right_weights);
      }
    }
  }
#pragma GCC unroll 8
  for (int p = 0; p < Pixels; ++p) {
    hn::StoreU(left[p], IntTag(), sums + p * block_filters);
    hn::StoreU(right[p], IntTag(), sums + p * block_filters + lanes);
  }
  return weights;
}

HWY_INLINE const std::int16_t* accumulate_any(std::int64_t pixels, std::span<const Run> runs,
                                              const std::int16_t* weights,
                                              const std::int16_t* const* windows,
                                              std::int32_t* sums) {
  if (pixels == 1) return accumulate<1>(runs, weights, windows, sums);
  return pixels <= 3 ? accumulate<3>(runs, weights, windows, sums)
                     : accumulate<block_pixels>(runs, weights, windows, sums);
}

/// The sums of a block that needs more than 32 bits, with their bias, as floats.
void accumulate_wide(const FilterBlock& block, std::int64_t pixels,
                     const std::int16_t* const* windows, float* result) {
  const hn::ScalableTag<double> doubles;
  const hn::Rebind<std::int32_t, decltype(doubles)> ints;
  const hn::Rebind<float, decltype(doubles)> floats;
  constexpr std::int64_t step = hn::MaxLanes(hn::ScalableTag<double>());
  HWY_ALIGN double totals[block_pixels * block_filters];
  HWY_ALIGN std::int32_t high[block_pixels * block_filters];
  HWY_ALIGN std::int32_t low[block_pixels * block_filters];
  for (std::int64_t p = 0; p < pixels; ++p)
    std::copy_n(block.rescale.wide_bias, block_filters, totals + p * block_filters);
  const std::int16_t* weights = block.weights;
  for (std::size_t first = 0; first < block.runs.size();) {
    const std::span<const Run> batch = wide_batch(block.runs, first);
    first += batch.size();
    weights = accumulate_any(pixels, batch, weights, windows, high);
    weights = accumulate_any(pixels, batch, weights, windows, low);
    for (std::int64_t i = 0; i < pixels * block_filters; i += step) {
      const auto sum =
          hn::Add(hn::Load(doubles, totals + i), hn::PromoteTo(doubles, hn::LoadU(ints, low + i)));
      hn::Store(hn::MulAdd(hn::PromoteTo(doubles, hn::LoadU(ints, high + i)),
                           hn::Set(doubles, 256.0), sum),
                doubles, totals + i);
    }
  }
  for (std::int64_t i = 0; i < pixels * block_filters; i += step) {
    hn::StoreU(hn::DemoteTo(floats, hn::Load(doubles, totals + i)), floats, result + i);
  }
}

template <typename Out, bool Wide>
void multiply_as(const FilterBlock& block, const std::int16_t* input,
                 std::span<const std::int64_t> windows, const Destination& output) {
  const hn::ScalableTag<float> floats;
  const Rescale rescale = block.rescale;
  const std::int32_t zero_point = output.encoding.zero_point;
  const std::int64_t channels = output.channels;
  const std::int64_t stride = output.pixel_stride;
  auto* to = reinterpret_cast<Out*>(output.data);
  HWY_ALIGN std::conditional_t<Wide, float, std::int32_t> sums[block_pixels * block_filters];
  for (std::int64_t first = 0; first < std::ssize(windows); first += block_pixels) {
    const std::int64_t pixels = std::min(block_pixels, std::ssize(windows) - first);
    const std::int16_t* starts[block_pixels];
    for (std::int64_t p = 0; p < block_pixels; ++p)
      starts[p] = input + windows[first + std::min(p, pixels - 1)];
    if constexpr (Wide) {
      accumulate_wide(block, pixels, starts, sums);
    } else {
      accumulate_any(pixels, block.runs, block.weights, starts, sums);
    }
    for (std::int64_t p = 0; p < pixels; ++p, to += stride) {
      Out partial[block_filters];
      Out* target = channels == block_filters ? to : partial;
      for (std::int64_t c = 0; c < block_filters; c += lanes) {
        hn::Vec<decltype(floats)> sum;
        if constexpr (Wide) {
          sum = hn::Load(floats, sums + p * block_filters + c);
        } else {
          sum = hn::ConvertTo(floats, hn::Add(hn::Load(IntTag(), sums + p * block_filters + c),
                                              hn::LoadU(IntTag(), rescale.bias + c)));
        }
        store_rounded(floats, hn::Mul(sum, hn::LoadU(floats, rescale.multipliers + c)), zero_point,
                      target + c);
      }
      if (target == partial) std::copy_n(partial, channels, to);
    }
  }
}

void multiply(const FilterBlock& block, const std::int16_t* input,
              std::span<const std::int64_t> windows, const Destination& output) {
  const bool wide = block.rescale.bias == nullptr;
  if (output.encoding.is_int16) {
    (wide ? multiply_as<std::int16_t, true> : multiply_as<std::int16_t, false>)(block, input,
                                                                                windows, output);
  } else {
    (wide ? multiply_as<std::int8_t, true> : multiply_as<std::int8_t, false>)(block, input, windows,
                                                                              output);
  }
}

// A depthwise convolution has no pairs to multiply, so it works in floats, or doubles where the
// sums outgrow 24 bits. All its numbers are integers that those hold exactly, fused multiply-add or
// not.

template <typename D, typename In>
void unpack_band(D d, const DepthwiseBand& band, const In* input, hn::TFromD<D>* to) {
  constexpr std::int64_t width = hn::MaxLanes(D());
  const auto zero_point = hn::Set(hn::Rebind<std::int32_t, D>(), band.encoding.zero_point);
  const BandAxis columns = band.columns;
  const std::int64_t tile = band.tile;
  for (std::int64_t y = band.rows.first; y < band.rows.first + band.rows.size; ++y) {
    std::int64_t x = columns.first;
    const std::int64_t end = x + columns.size;
    if (y >= 0 && y < band.rows.input) {
      for (; x < std::min<std::int64_t>(0, end); ++x, to += width) hn::StoreU(hn::Zero(d), d, to);
      for (; x < std::min(columns.input, end); ++x, to += width) {
        const auto centred =
            hn::Sub(load_widened(d, input + (y * columns.input + x) * tile), zero_point);
        if constexpr (sizeof(*to) == sizeof(double)) {
          hn::StoreU(hn::PromoteTo(d, centred), d, to);
        } else {
          hn::StoreU(hn::ConvertTo(d, centred), d, to);
        }
      }
    }
    for (; x < end; ++x, to += width) hn::StoreU(hn::Zero(d), d, to);
  }
}

template <int Pixels, typename D, typename Out>
HWY_INLINE void depthwise_pixels(D d, const DepthwiseBand& band, std::int64_t channel,
                                 const hn::TFromD<D>* window, Out* to) {
  constexpr std::int64_t width = hn::MaxLanes(D());
  constexpr bool wide = sizeof(*window) == sizeof(double);
  const hn::Rebind<float, D> floats;
  const hn::Rebind<std::int32_t, D> ints;
  const std::int64_t step = band.columns.stride * width;
  hn::Vec<D> sums[Pixels];
#pragma GCC unroll 8
  for (int p = 0; p < Pixels; ++p) sums[p] = hn::Zero(d);
  const float* weights = band.weights + channel;
  for (const std::int64_t tap : band.taps) {
    hn::Vec<D> weight;
    if constexpr (wide) {
      weight = hn::PromoteTo(d, hn::LoadU(floats, weights));
    } else {
      weight = hn::LoadU(floats, weights);
    }
    weights += band.tile;
#pragma GCC unroll 8
    for (int p = 0; p < Pixels; ++p)
      sums[p] = hn::MulAdd(hn::LoadU(d, window + tap * width + p * step), weight, sums[p]);
  }
  const auto multiplier = hn::LoadU(floats, band.rescale.multipliers + channel);
  const Rescale rescale = band.rescale;
  const std::int32_t zero_point = band.output.encoding.zero_point;
  const std::int64_t stride = band.output.pixel_stride;
#pragma GCC unroll 8
  for (int p = 0; p < Pixels; ++p) {
    hn::Vec<decltype(floats)> sum;
    if constexpr (wide) {
      sum = hn::DemoteTo(floats, hn::Add(sums[p], hn::LoadU(d, rescale.wide_bias + channel)));
    } else {
      sum = hn::ConvertTo(
          floats, hn::Add(hn::ConvertTo(ints, sums[p]), hn::LoadU(ints, rescale.bias + channel)));
    }
    store_rounded(floats, hn::Mul(sum, multiplier), zero_point, to + p * stride);
  }
}

template <typename D, typename Out>
void depthwise_rows(D d, const DepthwiseBand& band, std::int64_t channel,
                    const hn::TFromD<D>* unpacked, Out* to) {
  constexpr std::int64_t width = hn::MaxLanes(D());
  const std::int64_t columns = band.columns.output;
  const std::int64_t step = band.columns.stride * width;
  const std::int64_t stride = band.output.pixel_stride;
  for (std::int64_t y = 0; y < band.rows.output; ++y, to += columns * stride) {
    const auto* row = unpacked + y * band.rows.stride * band.columns.size * width;
    if (columns < block_pixels) {
      for (std::int64_t x = 0; x < columns; ++x)
        depthwise_pixels<1>(d, band, channel, row + x * step, to + x * stride);
      continue;
    }
    // The last group overlaps the one before it.
    for (std::int64_t next = 0; next < columns; next += block_pixels) {
      const std::int64_t x = std::min(next, columns - block_pixels);
      depthwise_pixels<block_pixels>(d, band, channel, row + x * step, to + x * stride);
    }
  }
}

template <typename D>
void depthwise_in(D d, const DepthwiseBand& band) {
  auto* unpacked = reinterpret_cast<hn::TFromD<D>*>(band.scratch);
  for (std::int64_t c = 0; c < band.output.channels; c += hn::MaxLanes(D())) {
    if (band.encoding.is_int16) {
      unpack_band(d, band, reinterpret_cast<const std::int16_t*>(band.input) + c, unpacked);
    } else {
      unpack_band(d, band, reinterpret_cast<const std::int8_t*>(band.input) + c, unpacked);
    }
    if (band.output.encoding.is_int16) {
      depthwise_rows(d, band, c, unpacked, reinterpret_cast<std::int16_t*>(band.output.data) + c);
    } else {
      depthwise_rows(d, band, c, unpacked, reinterpret_cast<std::int8_t*>(band.output.data) + c);
    }
  }
}

/// Calls `body` with the tag of a vector of T that fits in a tile.
template <typename T, typename Body>
HWY_INLINE void with_vector_for(std::int64_t tile, Body body) {
  using Full = hn::CappedTag<T, 32>;
  if (tile >= static_cast<std::int64_t>(hn::MaxLanes(Full()))) return body(Full());
  body(hn::CappedTag<T, 4>());
}

void depthwise(const DepthwiseBand& band) {
  const auto run = [&](auto d) HWY_ATTR { depthwise_in(d, band); };
  if (band.rescale.bias == nullptr) return with_vector_for<double>(band.tile, run);
  with_vector_for<float>(band.tile, run);
}

template <typename T>
void window_max_as(const PoolWindow& window, T* to) {
  with_vector_for<T>(window.channels, [&]<typename D>(D d) HWY_ATTR {
    for (std::int64_t c = 0; c < window.channels; c += hn::MaxLanes(D())) {
      auto best = hn::Set(d, std::numeric_limits<T>::min());
      for (std::int64_t y = 0; y < window.rows; ++y) {
        const T* row = reinterpret_cast<const T*>(window.first) + y * window.row_stride + c;
        for (std::int64_t x = 0; x < window.columns; ++x)
          best = hn::Max(best, hn::LoadU(d, row + x * window.column_stride));
      }
      hn::StoreU(best, d, to + c);
    }
  });
}

void window_max(const PoolWindow& window, std::byte* to) {
  if (window.encoding.is_int16) return window_max_as(window, reinterpret_cast<std::int16_t*>(to));
  window_max_as(window, reinterpret_cast<std::int8_t*>(to));
}

template <typename T>
void window_mean_as(const PoolWindow& window, float divisor, float* to) {
  with_vector_for<float>(window.channels, [&]<typename D>(D d) HWY_ATTR {
    const auto zero_point = hn::Set(hn::Rebind<std::int32_t, D>(), window.encoding.zero_point);
    const auto scale = hn::Set(d, window.encoding.scale);
    for (std::int64_t c = 0; c < window.channels; c += hn::MaxLanes(D())) {
      auto sum = hn::Zero(d);
      for (std::int64_t y = 0; y < window.rows; ++y) {
        const T* row = reinterpret_cast<const T*>(window.first) + y * window.row_stride + c;
        for (std::int64_t x = 0; x < window.columns; ++x) {
          const auto centred = hn::Sub(load_widened(d, row + x * window.column_stride), zero_point);
          sum = hn::Add(sum, hn::Mul(hn::ConvertTo(d, centred), scale));
        }
      }
      hn::StoreU(hn::Div(sum, hn::Set(d, divisor)), d, to + c);
    }
  });
}

void window_mean(const PoolWindow& window, float divisor, float* to) {
  if (window.encoding.is_int16) return window_mean_as<std::int16_t>(window, divisor, to);
  window_mean_as<std::int8_t>(window, divisor, to);
}

}  // namespace

const Simd* get_simd() {
  static constexpr Simd functions = {
      block_filters, std::max<std::int64_t>(4 * lanes, 8), widen, multiply, depthwise, window_max,
      window_mean};
  return &functions;
}

}  // namespace npuscope::host::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace npuscope::host {

HWY_EXPORT(get_simd);

const Simd& simd() { return *HWY_DYNAMIC_DISPATCH(get_simd)(); }

}  // namespace npuscope::host
#endif
