#pragma once

#include <vector>

#include "npuscope/graph/quantization_check.h"
#include "passes/quantize/calibration.h"

namespace npuscope::passes {

/// Measures how far a network's outputs are from those of its float form, on some frames.
///
/// A detector's output joins boxes in pixels with scores below 1, and its logits lie far from zero.
/// Either would hide ruined scores from a cosine. So each part that is concatenated into an output
/// is measured alone, against its spread about its channels' means.
class OutputError {
 public:
  /// `expected` has the outputs of `network` for each frame.
  OutputError(const Network& network, Frames expected, const Evaluator& evaluate);

  /// Sets `cosine` and `sqnr_db`.
  QuantizationCheck check(const Frames& found) const;
  /// The error's power over the signal's, as a mean over the outputs.
  double noise(const Frames& found) const;

 private:
  struct Output {
    std::size_t index = 0;
    std::vector<std::int32_t> channels;  ///< For each element. -1 for a constant.
  };
  struct Distance {
    double noise = 0;
    double cosine = 1;
  };

  Distance distance(const Output& output, const Frames& found) const;

  Frames expected_;
  std::vector<Output> outputs_;
  std::vector<std::size_t> parts_;  ///< For each channel.
};

}  // namespace npuscope::passes
