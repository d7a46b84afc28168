#include "passes/quantize/weights.h"

#include <algorithm>
#include <cmath>

#include "graph/constants.h"
#include "graph/errors.h"
#include "graph/npu.h"
#include "graph/numbers.h"
#include "graph/ops/schema.h"

namespace npuscope::passes {
namespace {

/// Float weights, seen from the axis of output channels.
struct Weights {
  std::span<const float> values;
  AxisSplit split;

  template <typename Visit>
  void each(Visit visit) const {
    for (std::int64_t row = 0; row < split.outer * split.size; ++row) {
      const std::int64_t channel = row % split.size;
      for (std::int64_t i = row * split.inner; i < (row + 1) * split.inner; ++i) visit(i, channel);
    }
  }

  Floats largest() const {
    Floats sizes(split.size);
    bool finite = true;
    each([&](std::int64_t i, std::int64_t channel) {
      sizes[channel] = std::max(sizes[channel], std::fabs(values[i]));
      finite = finite && std::isfinite(values[i]);
    });
    require(finite, "its weights hold NaN or infinity");
    return sizes;
  }

  template <typename T>
  Constant store(const Floats& scales) const {
    std::vector<T> stored(values.size());
    each([&](std::int64_t i, std::int64_t channel) {
      stored[i] = quantize_value<T>(values[i], scales[channel], 0);
    });
    return Constant::of(stored);
  }
};

/// The model's scales, one a channel; empty if they are not of that form.
Floats kept_scales(const ModelScales& model, int axis, const Floats& largest) {
  Floats scales = model.scales.size() == 1 ? Floats(largest.size(), model.scales[0]) : model.scales;
  if (model.scales.size() > 1 && model.axis != axis) return {};
  for (std::size_t c = 0; c < scales.size(); ++c) {
    if (!std::isfinite(scales[c]) || scales[c] <= 0 || largest[c] / scales[c] > 32768.5F) return {};
  }
  return scales;
}

Floats own_scales(const Floats& largest, const Floats& bias, float input_scale, int bits) {
  Floats scales;
  for (const float size : largest)
    scales.push_back(std::max(size / (bits == 16 ? 32767.0F : 127.0F), 1e-20F));
  // Weights of next to nothing would make the bias, which shares their scale, overflow.
  for (std::size_t c = 0; c < bias.size(); ++c) {
    float& scale = scales[c % scales.size()];
    scale = std::max(scale, std::fabs(bias[c]) / (bits == 16 ? 0x1p46F : 0x1p29F) / input_scale);
  }
  return scales;
}

/// Whether every weight is an int8 on its scale. An unsigned one, less its zero point, may not be.
bool fits_int8(const Weights& weights, const Floats& scales) {
  bool fits = true;
  weights.each([&](std::int64_t i, std::int64_t channel) {
    const float steps = weights.values[i] / scales[channel];
    fits = fits && steps > -128.5F && steps < 127.5F;
  });
  return fits;
}

Ints integer_bias(const Floats& bias, const Floats& scales, const ModelScales* model) {
  Ints stored;
  for (std::size_t c = 0; c < bias.size(); ++c) {
    const bool is_exact =
        model != nullptr && !model->int32_values.empty() &&
        std::fabs(model->scales[c % model->scales.size()] / scales[c] - 1) < 1e-6F;
    const double steps = std::clamp(static_cast<double>(bias[c]) / scales[c], -0x1p50, 0x1p50);
    stored.push_back(is_exact ? model->int32_values[c] : saturate_cast<std::int64_t>(steps));
  }
  return stored;
}

}  // namespace

void quantize_weights(Builder& builder, Op& op, int bits, const WeightScales& from_model) {
  const Network& network = builder.network();
  const auto model_scales = [&](ValueId id) {
    return from_model.contains(id) ? &from_model.at(id) : nullptr;
  };
  const Value real = network.value(op.inputs[1]);
  const int axis = filter_axis(op);
  const Weights weights{real.constant->as<float>(), split_at(real.type.shape, axis)};
  const Floats largest = weights.largest();
  const Floats bias = op.has_input(2) ? floats_of(network.value(op.inputs[2])) : Floats();
  require(std::ranges::all_of(bias, [](float x) { return std::isfinite(x); }),
          "its bias holds NaN or infinity");
  const float input_scale = network.type(op.inputs[0]).quantization->scale();

  const ModelScales* model = model_scales(op.inputs[1]);
  Floats scales = model != nullptr ? kept_scales(*model, axis, largest) : Floats();
  const bool is_int8 = scales.empty() ? bits == 8 : fits_int8(weights, scales);
  if (scales.empty()) scales = own_scales(largest, bias, input_scale, bits);
  op.inputs[1] = builder.add_constant(
      real.name, {is_int8 ? DType::int8 : DType::int16, real.type.shape, {}, {{scales, 0, axis}}},
      is_int8 ? weights.store<std::int8_t>(scales) : weights.store<std::int16_t>(scales));
  if (bias.empty()) return;

  Floats bias_scales;
  for (std::size_t c = 0; c < bias.size(); ++c) {
    bias_scales.push_back(
        std::max(input_scale * scales[c % scales.size()], std::numeric_limits<float>::min()));
  }
  const Ints stored = integer_bias(bias, bias_scales, model_scales(op.inputs[2]));
  op.inputs[2] = builder.add_constant(network.value(op.inputs[2]).name,
                                      {DType::int64, {std::ssize(stored)}, {}, {{bias_scales}}},
                                      Constant::of(stored));
}

}  // namespace npuscope::passes
