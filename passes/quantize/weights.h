#pragma once

#include "graph/builder.h"
#include "passes/quantize/lower.h"

namespace npuscope::passes {

/// Gives a product integer weights of `bits` with a scale an output channel, and an int64 bias. Its
/// first input must be quantized already. Weights that the model had quantized keep their scales.
void quantize_weights(Builder& builder, Op& op, int bits, const WeightScales& from_model);

}  // namespace npuscope::passes
