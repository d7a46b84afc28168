#pragma once

#include "npuscope/graph/network.h"

// Each step may leave ops that nothing reads; `remove_unused` takes those.

namespace npuscope::passes {

/// Folds constants, drops ops that change nothing, and joins Reshapes and Transposes in a row.
void simplify(Network& network, const Evaluator& evaluate);

/// Replaces each chain of Reshape, Transpose and Gather that only picks channels by one Shuffle.
void find_shuffles(Network& network, const Evaluator& evaluate);

/// Moves a Pad with zeros into the convolution that follows it.
void fold_padding(Network& network);

/// Moves a batch norm, or arithmetic with a constant a channel, into the weights and bias of the
/// convolution or matrix product before it. With `biases_only`, weights stay as they are.
void fold_into_weights(Network& network, bool biases_only);

/// y = x * scale + shift, with an entry a channel.
struct Affine {
  Floats scale;
  Floats shift;
};

/// Empty unless the BatchNormalization's statistics are constants.
std::optional<Affine> batch_norm_as_affine(const Network& network, const Op& op);

}  // namespace npuscope::passes
