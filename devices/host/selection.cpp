// Concat, Split, Slice, Shuffle, Pad and the like, between tiled tensors.

#include "graph/ops/selection.h"

#include <algorithm>
#include <cstring>
#include <limits>

#include "devices/host/kernels.h"

namespace npuscope::host {
namespace {

/// Where one element, or a run of them, is read and written.
struct Move {
  std::int64_t from = 0;
  std::int64_t to = 0;
};

/// The moves over the axes in [begin, end), where a step of the last costs `unit`.
std::vector<Move> moves_over(const Selection& selection, const Shape& from, const Shape& to,
                             int begin, int end, Move unit) {
  std::vector<Move> moves = {{}};
  for (int axis = begin; axis < end; ++axis) {
    const auto& [first, source] = selection.axes[axis];
    const Move stride = {product(from, axis + 1, end) * unit.from,
                         product(to, axis + 1, end) * unit.to};
    std::vector<Move> longer;
    for (const Move move : moves) {
      for (std::int64_t i = 0; i < std::ssize(source); ++i) {
        longer.push_back({move.from + source[i] * stride.from, move.to + (first + i) * stride.to});
      }
    }
    moves = std::move(longer);
  }
  return moves;
}

/// Up to 32 channels that lie side by side in the output, and `step` apart in the input.
struct ChannelRun {
  Move start;
  std::int64_t count = 1;
  std::int64_t step = 1;
};

std::vector<ChannelRun> channel_runs(const AxisSelection& channels, const Tiled& from,
                                     const Tiled& to) {
  std::vector<ChannelRun> runs;
  for (std::int64_t i = 0; i < std::ssize(channels.source); ++i) {
    const Move move = {from.offset(0, channels.source[i]), to.offset(0, channels.begin + i)};
    if (!runs.empty()) {
      ChannelRun& last = runs.back();
      const std::int64_t step = last.count == 1 ? move.from - last.start.from : last.step;
      if (last.count < 32 && move.to == last.start.to + last.count &&
          move.from == last.start.from + last.count * step) {
        last = {last.start, last.count + 1, step};
        continue;
      }
    }
    runs.push_back({move});
  }
  return runs;
}

/// Copies `bytes`, at most 2 x Size of them, for each pixel. Two copies of a fixed size, which may
/// overlap, are far faster than one of any size.
template <std::int64_t Size, typename T>
void copy_run(const T* in, T* out, std::int64_t bytes, std::span<const Move> pixels) {
  if constexpr (Size > 1) {
    if (bytes < Size) return copy_run<Size / 2>(in, out, bytes, pixels);
  }
  for (const Move pixel : pixels) {
    const auto* from = reinterpret_cast<const std::byte*>(in + pixel.from);
    auto* to = reinterpret_cast<std::byte*>(out + pixel.to);
    std::memcpy(to, from, Size);
    std::memcpy(to + bytes - Size, from + bytes - Size, Size);
  }
}

template <typename In, typename Out>
class Mover {
 public:
  Mover(const OpView& view, Workers& workers, const Selection& selection)
      : workers_(workers), input_(selection.input), output_(selection.output) {
    const TensorType& from = view.input(input_);
    const TensorType& to = view.output(output_);
    const Tiled source(from);
    const Tiled target(to);
    const int axis = to.layout.axis;
    images_ = moves_over(selection, from.shape, to.shape, 0, axis,
                         {source.offset(1, 0), target.offset(1, 0)});
    pixels_ = moves_over(selection, from.shape, to.shape, axis + 1, to.rank(),
                         {source.tile, target.tile});
    runs_ = channel_runs(selection.axes[axis], source, target);
    channels_ = std::ssize(selection.axes[axis].source);

    const Encoding before = Encoding::of(from);
    const Encoding after = Encoding::of(to);
    if (before == after) return;
    // NOLINTNEXTLINE(bugprone-signed-char-misuse): a number, not a character.
    for (int stored = std::numeric_limits<In>::min(); stored <= std::numeric_limits<In>::max();
         ++stored) {
      table_.push_back(
          quantize_value<Out>(dequantize_value(stored, before.scale, before.zero_point),
                              after.scale, after.zero_point));
    }
  }

  void operator()(const Operands& operands) const {
    // So many pixels of every block stay in the cache while the runs pass over them.
    constexpr std::int64_t chunk = 64;
    const std::int64_t chunks = ceil_div(std::ssize(pixels_), chunk);
    const std::int64_t cost = std::min(chunk, std::ssize(pixels_)) * channels_;
    workers_.split(
        std::ssize(images_) * chunks, cost, [&](std::int64_t begin, std::int64_t end, int) {
          for (std::int64_t task = begin; task < end; ++task) {
            const Move image = images_[task / chunks];
            const std::int64_t first = task % chunks * chunk;
            const auto pixels =
                std::span(pixels_).subspan(first, std::min(chunk, std::ssize(pixels_) - first));
            for (const ChannelRun run : runs_) {
              move(operands.in<In>(input_) + image.from + run.start.from,
                   operands.out<Out>(output_) + image.to + run.start.to, run, pixels);
            }
          }
        });
  }

 private:
  void move(const In* in, Out* out, ChannelRun run, std::span<const Move> pixels) const {
    const auto each = [=](auto convert) {
      // A short run is best copied a channel at a time, so that the inner loop is the long one.
      for (std::int64_t c = 0; run.count < 8 && c < run.count; ++c) {
        for (const Move pixel : pixels) out[pixel.to + c] = convert(in[pixel.from + c * run.step]);
      }
      if (run.count < 8) return;
      for (const Move pixel : pixels) {
#pragma GCC unroll 4
        for (std::int64_t c = 0; c < run.count; ++c)
          out[pixel.to + c] = convert(in[pixel.from + c * run.step]);
      }
    };
    if (!table_.empty()) {
      each([middle = table_.data() - std::numeric_limits<In>::min()](In x) { return middle[x]; });
    } else if constexpr (std::is_same_v<In, Out>) {
      if (run.step != 1) return each(std::identity());
      copy_run<32>(in, out, run.count * sizeof(In), pixels);
    }
  }

  Workers& workers_;
  std::size_t input_;
  std::size_t output_;
  std::int64_t channels_ = 0;
  std::vector<Move> images_;
  std::vector<Move> pixels_;
  std::vector<ChannelRun> runs_;
  std::vector<Out> table_;  ///< Empty if the numbers stay as they are.
};

Kernel make_zero_fill(const TensorType& type) {
  return visit_stored(Encoding::of(type), [&]<typename T>(T) -> Kernel {
    return [count = Tiled(type).count(), zero = static_cast<T>(type.quantization->zero_point)](
               const Operands& operands) { std::fill_n(operands.out<T>(), count, zero); };
  });
}

}  // namespace

Kernel make_selection(const OpView& view, Workers& workers) {
  std::vector<Kernel> steps;
  if (view.op.type == "Pad") steps.push_back(make_zero_fill(view.output()));
  for (const Selection& selection : selections(view)) {
    visit_stored(Encoding::of(view.input(selection.input)), [&]<typename In>(In) {
      visit_stored(Encoding::of(view.output(selection.output)), [&]<typename Out>(Out) {
        steps.emplace_back(Mover<In, Out>(view, workers, selection));
      });
    });
  }
  return [steps = std::move(steps)](const Operands& operands) {
    for (const Kernel& step : steps) step(operands);
  };
}

}  // namespace npuscope::host
