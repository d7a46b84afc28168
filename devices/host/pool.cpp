#include <algorithm>

#include "devices/host/kernels.h"
#include "devices/host/simd.h"
#include "graph/ops/window.h"

namespace npuscope::host {
namespace {

/// The part of one window that lies in the input, along one axis.
struct Extent {
  std::int64_t first = 0;
  std::int64_t count = 0;
  std::int64_t divisor = 0;
};

std::vector<Extent> extents_of(const WindowAxis& axis, bool count_padding) {
  std::vector<Extent> extents;
  for (std::int64_t i = 0; i < axis.output; ++i) {
    const std::int64_t start = axis.position(i, 0);
    const std::int64_t count = axis.taps_inside(i, false);
    const std::int64_t first =
        start >= 0 ? start : axis.position(i, ceil_div(-start, axis.dilation));
    extents.push_back({count > 0 ? first : 0, count, axis.taps_inside(i, count_padding)});
  }
  return extents;
}

}  // namespace

Kernel make_pool(const OpView& view, Workers& workers) {
  const Window window = with_rank(pool_window(view), 2);
  const bool count_padding = view.op.get_int("count_include_pad") != 0;
  const Tiled input(view.input(0));
  const std::int64_t row_size = window[1].output * input.tile;
  workers.reserve_scratch(row_size * sizeof(float));

  return
      [&workers, &functions = simd(), down = window[0], across = window[1], input, row_size,
       rows = extents_of(window[0], count_padding), columns = extents_of(window[1], count_padding),
       from = Encoding::of(view.input(0)), to = Encoding::of(view.output()),
       is_max = view.op.type == "MaxPool"](const Operands& operands) {
        const std::int64_t tile = input.tile;
        const std::int64_t cost = row_size * down.kernel * across.kernel / 8;
        workers.split(
            input.outer * input.blocks * down.output, cost,
            [&](std::int64_t begin, std::int64_t end, int worker) {
              auto* means = workers.scratch<float>(worker);
              for (std::int64_t line = begin; line < end; ++line) {
                const Extent& row = rows[line % down.output];
                const std::int64_t row_start =
                    line / down.output * input.pixels + row.first * across.input;
                std::byte* out = operands.outputs[0] + line * row_size * to.bytes();
                for (std::int64_t x = 0; x < across.output; ++x) {
                  const PoolWindow pixels{
                      operands.inputs[0] + (row_start + columns[x].first) * tile * from.bytes(),
                      from,
                      tile,
                      row.count,
                      down.dilation * across.input * tile,
                      columns[x].count,
                      across.dilation * tile};
                  if (is_max) {
                    functions.window_max(pixels, out + x * tile * to.bytes());
                  } else {
                    const std::int64_t divisor =
                        std::max<std::int64_t>(row.divisor * columns[x].divisor, 1);
                    functions.window_mean(pixels, static_cast<float>(divisor), means + x * tile);
                  }
                }
                if (!is_max) quantize_row(means, out, row_size, to);
              }
            });
      };
}

}  // namespace npuscope::host
