#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "devices/host/product_loops.h"

// The inner loops of a 3 x 3 convolution by Winograd's method, in integers. winograd.cpp says why
// it is exact. Offsets and strides count elements.

namespace npuscope::host {

/// A square of `side` x `side` output pixels, which is computed from (side + 2)^2 points.
struct Square {
  std::int64_t image = 0;   ///< Where the input's image starts.
  std::int64_t y = 0;       ///< Of its first input pixel, which may be padding.
  std::int64_t x = 0;       ///< The same.
  std::int64_t result = 0;  ///< Of its first output pixel.
  std::int32_t rows = 0;    ///< Those inside the output, as are the columns.
  std::int32_t columns = 0;
};

/// An int16 is 256 x high + low + 128 for an input, and 256 x high + low for a weight, with digits
/// of 8 bits. An int8 is its own only digit, the first.
enum class Digit : std::uint8_t { high, low, both };

/// Channels are taken so many at a time, so that their weights' points stay in the first cache.
inline constexpr std::int64_t slice_channels = 64;

/// The points of some squares in scratch memory, in the order that they are read:
/// [slice of channels][digit][point][square][channel].
struct Points {
  int side = 2;
  std::span<const Square> squares;
  std::int16_t* data = nullptr;
  std::int64_t square_stride = 0;  ///< A slice's channels, rounded up to 16.
  std::int64_t point_stride = 0;
  std::int64_t slice_stride = 0;
};

/// A feature map whose tile is 16 or 32.
struct WinogradInput {
  const std::byte* data = nullptr;
  Encoding encoding;
  std::int64_t channels = 0;
  std::int64_t tile = 0;
  std::int64_t height = 0;
  std::int64_t width = 0;
};

/// The convolution of one digit of some channels, and what it counts for in the whole.
struct Pass {
  Digit digit = Digit::high;
  std::int64_t first_channel = 0;
  std::int64_t pairs = 0;  ///< An even number.
  double factor = 1;
};

/// One block of filters over some squares.
struct WinogradProduct {
  const std::int16_t* taps = nullptr;  ///< [pass][pair][tap][lane][2]
  /// The weights' points take up to four times the room of their taps, and for a large layer it is
  /// quicker to work them out anew than to fetch them. Then this is scratch for one row of points
  /// of one slice, and otherwise it has room for them all.
  std::int16_t* expanded = nullptr;
  bool is_expanded = false;         ///< `expand` has put them all there.
  std::span<const std::byte> next;  ///< What the next block reads, to be fetched meanwhile.
  std::span<const Pass> passes;     ///< Just one, if the sums have 32 bits.
  Rescale rescale;
  Points points;
  std::int32_t* sums = nullptr;  ///< Scratch: [point][square][lane].
  std::int64_t sums_stride = 0;  ///< From one point to the next.
  double* totals = nullptr;      ///< Scratch for wider sums: a block for each pixel of each square.
  Destination output;
  std::int64_t result_row = 0;
  std::int64_t result_column = 0;
};

struct WinogradLoops {
  void (*transform)(const WinogradInput& input, const Points& points);
  /// Needs only the product's taps, passes and side.
  void (*expand)(const WinogradProduct& product);
  void (*multiply)(const WinogradProduct& product);
};

/// For the same instruction set as `product_loops`.
const WinogradLoops& winograd_loops();

}  // namespace npuscope::host
