// The ops between the host's form of a tensor and the NPU's.

#include <algorithm>
#include <array>

#include "graph/numbers.h"
#include "runtime/cpu/kernels.h"
#include "runtime/quantized_rows.h"

namespace npuscope::cpu {
namespace {

// Quantize, Dequantize and Lookup belong to the quantized stage, and are naive twins: the first two
// of Cast, the third of the simulator's Lookup.

Kernel make_quantize(const OpView& view, Workers&) {
  return visit_stored(Encoding::of(view.output()), [&]<typename T>(T) -> Kernel {
    return [to = Encoding::of(view.output()),
            count = element_count(view.shape())](const Operands& operands) {
      std::transform(operands.in(), operands.in() + count, operands.out<T>(),
                     [=](float x) { return quantize_value<T>(x, to.scale, to.zero_point); });
    };
  });
}

Kernel make_dequantize(const OpView& view, Workers&) {
  return visit_stored(Encoding::of(view.input(0)), [&]<typename T>(T) -> Kernel {
    return [from = Encoding::of(view.input(0)),
            count = element_count(view.shape())](const Operands& operands) {
      std::transform(operands.in<T>(), operands.in<T>() + count, operands.out(),
                     [=](T x) { return dequantize_value(x, from.scale, from.zero_point); });
    };
  });
}

Kernel make_lookup(const OpView& view, Workers&) {
  return visit_stored(Encoding::of(view.input(0)), [&]<typename In>(In) {
    return visit_stored(Encoding::of(view.output()), [&]<typename Out>(Out) -> Kernel {
      return [count = element_count(view.shape())](const Operands& operands) {
        std::transform(operands.in<In>(), operands.in<In>() + count, operands.out<Out>(),
                       [table = operands.in<Out>(1)](In x) {
                         return table[x - std::numeric_limits<In>::min()];
                       });
      };
    });
  });
}

/// AlignAxis and PruneAxis.
Kernel make_repadding(const OpView& view, Workers& workers) {
  const bool aligns = view.op.kind == OpKind::align;
  const Layout& layout = (aligns ? view.output() : view.input(0)).layout;
  const AxisSplit split = split_at(view.shape(), layout.axis);
  const std::int64_t dense = split.size * split.inner;
  const std::int64_t padded = round_up(split.size, layout.align) * split.inner;
  return [&workers, dense, outer = split.outer, in_stride = aligns ? dense : padded,
          out_stride = aligns ? padded : dense](const Operands& operands) {
    workers.split(outer, dense, [&](std::int64_t begin, std::int64_t end, int) {
      for (std::int64_t i = begin; i < end; ++i) {
        float* out = operands.out() + i * out_stride;
        std::fill(std::copy_n(operands.in() + i * in_stride, dense, out), out + out_stride, 0.0F);
      }
    });
  };
}

/// A Cast transposes this many pixels of one tile at a time, in a buffer that stays in the cache.
constexpr std::int64_t chunk_pixels = 128;

template <typename T, std::int64_t Tile>
void cast_chunk_in(const float* rows, std::int64_t row_stride, std::int64_t pixels, T* tiled,
                   Encoding encoding) {
  std::array<std::array<T, chunk_pixels>, Tile> buffer;
  for (std::int64_t c = 0; c < Tile; ++c) {
    quantize_row(rows + c * row_stride, reinterpret_cast<std::byte*>(buffer[c].data()), pixels,
                 encoding);
  }
  for (std::int64_t p = 0; p < pixels; ++p) {
    for (std::int64_t c = 0; c < Tile; ++c) tiled[p * Tile + c] = buffer[c][p];
  }
}

template <typename T, std::int64_t Tile>
void cast_chunk_out(float* rows, std::int64_t row_stride, std::int64_t pixels, const T* tiled,
                    Encoding encoding) {
  std::array<std::array<T, chunk_pixels>, Tile> buffer;
  for (std::int64_t p = 0; p < pixels; ++p) {
    for (std::int64_t c = 0; c < Tile; ++c) buffer[c][p] = tiled[p * Tile + c];
  }
  for (std::int64_t c = 0; c < Tile; ++c) {
    dequantize_row(reinterpret_cast<std::byte*>(buffer[c].data()), rows + c * row_stride, pixels,
                   encoding);
  }
}

template <typename T, std::int64_t Tile>
Kernel tiled_cast(const TensorType& tiled, bool inwards, Workers& workers) {
  if constexpr (Tile > 2) {
    if (tiled.layout.tile < Tile) return tiled_cast<T, Tile / 2>(tiled, inwards, workers);
  }
  const AxisSplit split = split_at(tiled.shape, tiled.layout.axis);
  return [&workers, inwards, encoding = Encoding::of(tiled), pixels = split.inner,
          blocks = split.outer * ceil_div(split.size, Tile)](const Operands& operands) {
    const std::int64_t chunks = ceil_div(pixels, chunk_pixels);
    workers.split(blocks * chunks, Tile * std::min(pixels, chunk_pixels),
                  [&](std::int64_t begin, std::int64_t end, int) {
                    for (std::int64_t task = begin; task < end; ++task) {
                      const std::int64_t block = task / chunks * Tile * pixels;
                      const std::int64_t first = task % chunks * chunk_pixels;
                      const std::int64_t count = std::min(chunk_pixels, pixels - first);
                      if (inwards) {
                        cast_chunk_in<T, Tile>(operands.in() + block + first, pixels, count,
                                               operands.out<T>() + block + first * Tile, encoding);
                      } else {
                        cast_chunk_out<T, Tile>(operands.out() + block + first, pixels, count,
                                                operands.in<T>() + block + first * Tile, encoding);
                      }
                    }
                  });
  };
}

Kernel make_cast(const OpView& view, Workers& workers) {
  const bool inwards = view.output().quantization.has_value();
  const TensorType& tiled = inwards ? view.output() : view.input(0);
  if (split_at(tiled.shape, tiled.layout.axis).inner > 1) {
    return visit_stored(Encoding::of(tiled),
                        [&]<typename T>(T) { return tiled_cast<T, 32>(tiled, inwards, workers); });
  }
  // With nothing after the tiled axis, both forms are in the same order.
  return [&workers, inwards, encoding = Encoding::of(tiled),
          count = element_count(tiled.storage_shape())](const Operands& operands) {
    workers.split(count, 1, [&](std::int64_t begin, std::int64_t end, int) {
      if (inwards) {
        quantize_row(operands.in() + begin, operands.outputs[0] + begin * encoding.bytes(),
                     end - begin, encoding);
      } else {
        dequantize_row(operands.inputs[0] + begin * encoding.bytes(), operands.out() + begin,
                       end - begin, encoding);
      }
    });
  };
}

}  // namespace

void add_boundary_kernels(KernelTable& table) {
  table.insert({{"AlignAxis", make_repadding},
                {"Cast", make_cast},
                {"Dequantize", make_dequantize},
                {"Lookup", make_lookup},
                {"PruneAxis", make_repadding},
                {"Quantize", make_quantize}});
}

}  // namespace npuscope::cpu
