// The product of two feature maps, as in attention. The right one is packed as filters in each
// frame.

#include <algorithm>

#include "devices/host/filters.h"
#include "graph/ops/product.h"

namespace npuscope::host {
namespace {

class FeatureProduct {
 public:
  FeatureProduct(const OpView& view, Workers& workers)
      : simd_(simd()),
        workers_(workers),
        shape_(matmul_shape(view)),
        left_(Encoding::of(view.input(0))),
        right_(Encoding::of(view.input(1))),
        output_(Encoding::of(view.output())),
        left_row_(view.input(0).storage_shape().end()[-2] * view.input(0).layout.tile),
        right_row_(view.input(1).storage_shape().end()[-2] * view.input(1).layout.tile),
        output_tile_(view.output().layout.tile),
        depth_(round_up(shape_.depth, 4)) {
    const std::vector<Run> runs = {{0, static_cast<std::int32_t>(depth_ / 2)}};
    // Less its zero point, an int16 has 17 bits, which only split weights hold.
    const bool wide =
        right_.is_int16 || needs_wide_sums(shape_.depth * largest_step(right_), left_, 0);
    const PackedFilters filters(
        {static_cast<std::size_t>(ceil_div(shape_.columns, simd_.block_filters)), runs},
        multipliers_of(view, shape_.columns), left_.zero_point, wide);
    packers_.assign(workers.threads(), {filters, std::vector<std::int32_t>(depth_)});
    for (std::int64_t row = 0; row < shape_.rows; ++row) windows_.push_back(row * depth_);
    workers.reserve_scratch(shape_.rows * depth_ * sizeof(std::int16_t));
  }

  void operator()(const Operands& operands) {
    const std::int64_t output_row = round_up(shape_.columns, output_tile_);
    workers_.run(element_count(shape_.batch), [&](std::int64_t matrix, int worker) {
      Packer& packer = packers_[worker];
      const std::int64_t right_rows = shape_.transposed ? shape_.columns : shape_.depth;
      visit_stored(right_, [&]<typename T>(T) {
        pack(operands.in<T>(1) + shape_.right_matrix(matrix) * right_rows * right_row_, packer);
      });
      auto* rows = workers_.scratch<std::int16_t>(worker);
      simd_.widen(
          operands.inputs[0] + shape_.left_matrix(matrix) * shape_.rows * left_row_ * left_.bytes(),
          left_.is_int16, left_row_, rows, depth_, shape_.rows, depth_);
      for (std::int64_t block = 0; block < packer.filters.blocks(); ++block) {
        const std::int64_t offset = matrix * shape_.rows * output_row + block * simd_.block_filters;
        simd_.multiply(packer.filters.block(block), rows, windows_,
                       {operands.outputs[0] + offset * output_.bytes(), output_row,
                        std::min(simd_.block_filters, output_tile_), output_});
      }
    });
  }

 private:
  struct Packer {
    PackedFilters filters;
    std::vector<std::int32_t> column;
  };

  template <typename T>
  void pack(const T* right, Packer& packer) const {
    const std::int64_t step = shape_.transposed ? 1 : right_row_;
    for (std::int64_t column = 0; column < shape_.columns; ++column) {
      const T* from = right + column * (shape_.transposed ? right_row_ : 1);
      for (std::int64_t k = 0; k < shape_.depth; ++k)
        packer.column[k] = from[k * step] - right_.zero_point;
      packer.filters.set(column, packer.column, 0);
    }
  }

  const Simd& simd_;
  Workers& workers_;
  MatMulShape shape_;
  Encoding left_;
  Encoding right_;
  Encoding output_;
  std::int64_t left_row_;  ///< With padding, as is the next.
  std::int64_t right_row_;
  std::int64_t output_tile_;
  std::int64_t depth_;
  std::vector<Packer> packers_;  ///< One a worker.
  Ints windows_;
};

}  // namespace

Kernel make_matmul(const OpView& view, Workers& workers) {
  if (view.is_constant(1)) return make_weighted_matmul(view, workers);
  return FeatureProduct(view, workers);
}

}  // namespace npuscope::host
