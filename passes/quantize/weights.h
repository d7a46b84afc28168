#pragma once

#include <optional>

#include "passes/quantize/lower.h"
#include "passes/quantize/moments.h"

namespace npuscope::passes {

/// A float product, and how its weights are to be quantized.
struct WeightJob {
  OpView view;
  int bits = 8;
  bool per_tensor = false;
  float input_scale = 1;
  Floats input_factors;  ///< Of `Equalization`, as are the next.
  Floats output_factors;
  Ints input_zero_points;                 ///< For the bias to take away. The type's must be 0.
  Floats output_shifts;                   ///< For the bias to add, after the factors.
  const InputMoments* moments = nullptr;  ///< Without them, each weight is rounded to the nearest.
};

struct QuantizedWeights {
  Value weights;
  std::optional<Value> bias;
};

/// Integer weights with a scale an output channel, and an int64 bias. Weights that the model had
/// quantized keep their scales.
QuantizedWeights quantize_weights(const WeightJob& job, const WeightScales& from_model);

}  // namespace npuscope::passes
