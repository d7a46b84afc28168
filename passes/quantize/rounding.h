#pragma once

#include <span>
#include <vector>

#include "passes/quantize/moments.h"

namespace npuscope::passes {

/// Rounds a product's weights to int8 steps so that their errors cancel on typical inputs: each
/// weight makes up for those rounded before it, as far as their inputs are correlated with its own.
/// This is the method of GPTQ (Frantar et al.), with an LDL factorization in place of an inverse.
///
/// `steps` has each weight over its scale, and gets whole numbers. The inputs are those of
/// `moments`, over `factors` if there are any. Gives the mean that each filter's sum has lost, for
/// its bias.
std::vector<double> round_weights(const Filters& filters, const InputMoments& moments,
                                  const Floats& factors, std::span<float> steps);

}  // namespace npuscope::passes
