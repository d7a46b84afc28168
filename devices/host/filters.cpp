#include "devices/host/filters.h"

#include <algorithm>
#include <numeric>

#include "graph/constants.h"

namespace npuscope::host {
namespace {

std::int64_t count_pairs(std::span<const Run> runs) {
  std::int64_t pairs = 0;
  for (const Run run : runs) pairs += run.pairs;
  return pairs;
}

/// Joins runs that touch, and then cuts any that are longer than `longest`.
std::vector<Run> tidied(const std::vector<Run>& runs, std::int32_t longest) {
  std::vector<Run> result;
  for (Run run : runs) {
    if (!result.empty() && result.back().offset + 2 * result.back().pairs == run.offset) {
      run = {result.back().offset, result.back().pairs + run.pairs};
      result.pop_back();
    }
    for (; run.pairs > longest; run = {run.offset + 2 * longest, run.pairs - longest})
      result.push_back({run.offset, longest});
    result.push_back(run);
  }
  return result;
}

}  // namespace

Floats multipliers_of(const OpView& view, std::int64_t filters) {
  const Floats& scales = view.input(1).quantization->scales;
  Floats multipliers(filters);
  for (std::size_t f = 0; f < multipliers.size(); ++f) {
    multipliers[f] = view.input(0).quantization->scale() * scales[f % scales.size()] /
                     view.output().quantization->scale();
  }
  return multipliers;
}

ProductConstants::ProductConstants(const OpView& view, std::int64_t filters)
    : weights(view.network.value(view.op.inputs[1]).constant->bytes().data()),
      is_int16(view.input(1).dtype == DType::int16),
      bias(view.op.has_input(2) ? ints_of(view.network.value(view.op.inputs[2])) : Ints(filters)),
      multipliers(multipliers_of(view, filters)) {}

PackedFilters::PackedFilters(std::vector<std::vector<Run>> runs, Floats multipliers,
                             std::int32_t input_zero_point, bool wide)
    : width_(simd().block_filters),
      input_zero_point_(input_zero_point),
      wide_(wide),
      runs_(std::move(runs)),
      bias_(wide ? 0 : blocks() * width_),
      wide_bias_(wide ? blocks() * width_ : 0),
      multipliers_(std::move(multipliers)) {
  multipliers_.resize(blocks() * width_);
  std::int64_t count = 0;
  for (std::vector<Run>& block_runs : runs_) {
    block_runs = tidied(block_runs, wide ? wide_batch_pairs : 1 << 29);
    starts_.push_back(count);
    count += count_pairs(block_runs) * 2 * width_ * (wide ? 2 : 1);
  }
  weights_.resize(count);
}

FilterBlock PackedFilters::block(std::int64_t index) const {
  const std::int64_t first = index * width_;
  return {weights_.data() + starts_[index],
          runs_[index],
          {wide_ ? nullptr : &bias_[first], wide_ ? &wide_bias_[first] : nullptr,
           &multipliers_[first]}};
}

void PackedFilters::set(std::int64_t filter, std::span<const std::int32_t> weights,
                        std::int64_t bias) {
  // Inputs are multiplied as they are stored, and their zero point is taken off here.
  const std::int64_t offset =
      input_zero_point_ * std::accumulate(weights.begin(), weights.end(), std::int64_t{0});
  std::int16_t* to = weights_.data() + starts_[filter / width_] + 2 * (filter % width_);
  const auto write = [&](std::span<const std::int32_t> part, auto convert) {
    for (std::size_t i = 0; i < part.size(); i += 2, to += 2 * width_) {
      to[0] = static_cast<std::int16_t>(convert(part[i]));
      to[1] = static_cast<std::int16_t>(convert(part[i + 1]));
    }
  };
  if (!wide_) {
    bias_[filter] = static_cast<std::int32_t>(bias - offset);
    return write(weights, std::identity());
  }
  wide_bias_[filter] = static_cast<double>(bias) - static_cast<double>(offset);
  const std::vector<Run>& runs = runs_[filter / width_];
  for (std::size_t first = 0; first < runs.size();) {
    const std::span<const Run> batch = wide_batch(runs, first);
    first += batch.size();
    const std::span<const std::int32_t> part = weights.first(2 * count_pairs(batch));
    write(part, [](std::int32_t weight) { return weight >> 8; });
    write(part, [](std::int32_t weight) { return weight & 255; });
    weights = weights.subspan(part.size());
  }
}

}  // namespace npuscope::host
