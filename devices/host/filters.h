#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "devices/host/kernels.h"
#include "devices/host/simd.h"

namespace npuscope::host {

/// The integers of a product with constant weights.
struct ProductConstants {
  explicit ProductConstants(const OpView& view, std::int64_t filters);

  std::int32_t weight(std::int64_t offset) const {
    return is_int16 ? reinterpret_cast<const std::int16_t*>(weights)[offset]
                    : reinterpret_cast<const std::int8_t*>(weights)[offset];
  }

  const std::byte* weights;
  bool is_int16;
  Ints bias;  ///< One a filter, as are the multipliers.
  Floats multipliers;
};

/// input scale x weight scale / output scale, for each of `filters`.
Floats multipliers_of(const OpView& view, std::int64_t filters);

/// Filters laid out for `Simd::multiply`.
class PackedFilters {
 public:
  /// `runs` has, for each block of filters, the inputs that any of them reads. With `wide`, the
  /// sums may need more than 32 bits.
  PackedFilters(std::vector<std::vector<Run>> runs, Floats multipliers,
                std::int32_t input_zero_point, bool wide);

  std::int64_t blocks() const { return std::ssize(runs_); }
  FilterBlock block(std::int64_t index) const;

  /// Sets one filter. `weights` has an entry for each input of its block's runs, in their order.
  /// Does not allocate.
  void set(std::int64_t filter, std::span<const std::int32_t> weights, std::int64_t bias);

 private:
  std::int64_t width_;
  std::int32_t input_zero_point_;
  bool wide_;
  std::vector<std::vector<Run>> runs_;
  Ints starts_;
  std::vector<std::int16_t> weights_;
  std::vector<std::int32_t> bias_;
  std::vector<double> wide_bias_;
  Floats multipliers_;
};

/// Whether a sum of products with weights of that total size, and the bias, can leave int32. Sums
/// on the way may wrap around: the result is still right modulo 2^32.
inline bool needs_wide_sums(std::int64_t weight_total, Encoding input, std::int64_t bias) {
  return static_cast<double>(weight_total) * static_cast<double>(largest_step(input)) +
             std::abs(static_cast<double>(bias)) >=
         0x1p31;
}

}  // namespace npuscope::host
