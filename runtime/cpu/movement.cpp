#include "runtime/cpu/movement.h"

#include <algorithm>

#include "graph/ops/selection.h"
#include "runtime/cpu/kernels.h"
#include "runtime/cpu/strided_loop.h"

namespace npuscope::cpu {
namespace {

Kernel make_copy(const OpView& view, Workers&) {
  return [size_bytes =
              element_count(view.shape()) * element_bytes(view.dtype())](const Operands& operands) {
    std::copy_n(operands.inputs[0], size_bytes, operands.outputs[0]);
  };
}

Kernel make_transpose(const OpView& view, Workers& workers) {
  const Ints dense = row_major_strides(view.shape());
  Ints strides;
  for (const int axis : permutation(view)) strides.push_back(dense[axis]);
  return visit_width(element_bytes(view.dtype()), [&]<typename T>(T) -> Kernel {
    return [&workers,
            loop = StridedLoop<1>(view.output().shape, {strides})](const Operands& operands) {
      workers.split(loop.count(), 1, [&](std::int64_t begin, std::int64_t end, int) {
        loop.visit(begin, end, [&](std::int64_t at, const auto& offsets, std::int64_t length) {
          const T* in = operands.in<T>() + offsets[0];
          T* out = operands.out<T>() + at;
          const std::int64_t step = loop.steps()[0];
          for (std::int64_t i = 0; i < length; ++i) out[i] = in[i * step];
        });
      });
    };
  });
}

/// A Selection as offsets. The axes at the end that are taken whole make one run.
struct Picker {
  struct Axis {
    std::int64_t out_stride = 0;
    Ints in_offsets;
  };

  std::size_t input = 0;
  std::size_t output = 0;
  std::int64_t in_start = 0;
  std::int64_t out_start = 0;
  std::int64_t run = 1;
  std::vector<Axis> axes;

  Picker(const OpView& view, const Selection& selection)
      : input(selection.input), output(selection.output) {
    const Ints in_strides = row_major_strides(view.shape(input));
    const Ints out_strides = row_major_strides(view.output(output).shape);
    for (std::size_t i = selection.axes.size(); i-- > 0;) {
      Ints source = selection.axes[i].source;
      out_start += selection.axes[i].begin * out_strides[i];
      const bool counts_up = std::ranges::adjacent_find(
                                 source, [](auto a, auto b) { return b != a + 1; }) == source.end();
      if (source.empty()) {
        run = 0;
      } else if (axes.empty() && counts_up && in_strides[i] == run && out_strides[i] == run) {
        in_start += source[0] * run;
        run *= std::ssize(source);
      } else {
        for (std::int64_t& index : source) index *= in_strides[i];
        axes.insert(axes.begin(), {out_strides[i], std::move(source)});
      }
    }
  }

  template <typename T>
  void copy(const T* in, T* out, std::size_t depth) const {
    if (depth == axes.size()) {
      std::copy_n(in, run, out);
      return;
    }
    const auto& [out_stride, in_offsets] = axes[depth];
    if (depth + 1 == axes.size() && run == 1) {
      for (std::int64_t i = 0; i < std::ssize(in_offsets); ++i)
        out[i * out_stride] = in[in_offsets[i]];
    } else {
      for (std::int64_t i = 0; i < std::ssize(in_offsets); ++i) {
        copy(in + in_offsets[i], out + i * out_stride, depth + 1);
      }
    }
  }
};

}  // namespace

Kernel make_selection(const OpView& view, Workers&) {
  std::vector<Picker> pickers;
  for (const Selection& selection : selections(view)) pickers.emplace_back(view, selection);
  std::erase_if(pickers, [](const Picker& picker) { return picker.run == 0; });
  const std::int64_t fill_count = view.op.type == "Pad" ? element_count(view.output().shape) : 0;
  return visit_width(element_bytes(view.dtype()), [&]<typename T>(T) -> Kernel {
    return [pickers, fill_count](const Operands& operands) {
      if (fill_count > 0)
        std::fill_n(operands.out<T>(), fill_count, operands.in<T>(1) ? *operands.in<T>(1) : T{0});
      for (const Picker& picker : pickers) {
        picker.copy(operands.in<T>(picker.input) + picker.in_start,
                    operands.out<T>(picker.output) + picker.out_start, 0);
      }
    };
  });
}

void add_movement_kernels(KernelTable& table) {
  table.insert({{"Identity", make_copy}, {"Reshape", make_copy}, {"Transpose", make_transpose}});
  for (const char* type : {"Concat", "Expand", "Pad", "Shuffle", "Slice", "Split", "Tile"}) {
    table[type] = make_selection;
  }
}

}  // namespace npuscope::cpu
