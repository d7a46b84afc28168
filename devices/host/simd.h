#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "runtime/quantized_rows.h"

// The simulator's inner loops, compiled for each instruction set. Offsets and strides count
// elements. A count of channels is a multiple of 4.

namespace npuscope::host {

/// Pairs of int16 inputs that lie side by side, at `offset` from the start of a pixel's window.
struct Run {
  std::int32_t offset = 0;
  std::int32_t pairs = 0;
};

/// What turns a channel's exact sum into a stored number.
struct Rescale {
  const std::int32_t* bias = nullptr;  ///< Set where the sums are proved to fit.
  const double* wide_bias = nullptr;   ///< Set otherwise.
  const float* multipliers = nullptr;
};

/// `Simd::block_filters` filters that are computed together.
///
/// Their weights are [run][pair][filter][2]. If the sums need more than 32 bits, each weight is
/// split into 256 x high + low. The runs are then taken in batches of at most `wide_batch_pairs`
/// pairs, whose int32 sums cannot overflow, and a batch's high parts precede its low parts.
struct FilterBlock {
  const std::int16_t* weights = nullptr;
  std::span<const Run> runs;
  Rescale rescale;
};

/// 2 x 120 products of a 16-bit input and a part of at most 256 stay below 2^31.
inline constexpr std::int32_t wide_batch_pairs = 120;

/// The runs from `first` on that make one batch.
inline std::span<const Run> wide_batch(std::span<const Run> runs, std::size_t first) {
  std::size_t end = first;
  for (std::int32_t pairs = 0; end < runs.size() && (pairs += runs[end].pairs) <= wide_batch_pairs;)
    ++end;
  return runs.subspan(first, end - first);
}

/// Where results go: `channels` of them side by side, for one pixel after another.
struct Destination {
  std::byte* data = nullptr;
  std::int64_t pixel_stride = 0;
  std::int64_t channels = 0;
  Encoding encoding;
};

/// One axis of a band of the input, as it is unpacked into scratch memory with its padding.
struct BandAxis {
  std::int64_t size = 1;   ///< With padding.
  std::int64_t first = 0;  ///< The input position of entry 0; negative within the padding.
  std::int64_t input = 1;  ///< The input's size.
  std::int64_t output = 1;
  std::int64_t stride = 1;
};

/// A band of output rows of a depthwise convolution, for the channels of one tile.
struct DepthwiseBand {
  const std::byte* input = nullptr;  ///< The tile's first pixel.
  Encoding encoding;
  std::int64_t tile = 0;
  BandAxis rows;
  BandAxis columns;
  std::span<const std::int64_t> taps;  ///< In pixels of the padded band.
  const float* weights = nullptr;      ///< [tap][tile]
  Rescale rescale;                     ///< With `bias`, the sums without it must fit in 24 bits.
  Destination output;
  std::byte* scratch = nullptr;  ///< `depthwise_pixel_bytes` for each pixel of the padded band.
};

/// The input pixels of one pooling window.
struct PoolWindow {
  const std::byte* first = nullptr;
  Encoding encoding;
  std::int64_t channels = 0;
  std::int64_t rows = 0;
  std::int64_t row_stride = 0;
  std::int64_t columns = 0;
  std::int64_t column_stride = 0;
};

struct Simd {
  std::int64_t block_filters;
  std::int64_t depthwise_pixel_bytes;

  /// Copies `channels` stored numbers of each pixel as int16.
  void (*widen)(const std::byte* from, bool is_int16, std::int64_t from_stride, std::int16_t* to,
                std::int64_t to_stride, std::int64_t pixels, std::int64_t channels);
  /// For each of `windows`, an offset into `input`, computes the block's filters.
  void (*multiply)(const FilterBlock& block, const std::int16_t* input,
                   std::span<const std::int64_t> windows, const Destination& output);
  void (*depthwise)(const DepthwiseBand& band);
  void (*window_max)(const PoolWindow& window, std::byte* to);
  /// The float32 sum of the dequantized numbers, in row-major order, over `divisor`.
  void (*window_mean)(const PoolWindow& window, float divisor, float* to);
};

/// For the best instruction set that this machine has.
const Simd& simd();

}  // namespace npuscope::host
