#pragma once

#include <cstdint>
#include <optional>

#include "npuscope/graph/network.h"

namespace npuscope {

/// How near a quantized network's outputs came to the float network's, when it was compiled. Each
/// figure is that of the worst output.
struct QuantizationCheck {
  /// Below this, a model has usually lost more than a point or two of its metric.
  static constexpr double least_good_sqnr_db = 12;

  double cosine = 1;
  /// The power of the float output about each channel's mean, over that of the error. The parts
  /// that an output joins, such as boxes and scores, count equally. At most 200.
  double sqnr_db = 200;
  std::int64_t frames = 0;
  bool is_held_out = false;  ///< The frames did not calibrate the network.
  Strings worst_layers;      ///< Of a bad result, from the worst on.

  /// The model came with every scale, and was compared with itself as ONNX defines it. A number
  /// that rounds the other way spreads as far as the model's own error, so only half as many dB are
  /// asked.
  bool is_against_model = false;

  bool is_bad() const { return sqnr_db < least_good_sqnr_db / (is_against_model ? 2 : 1); }
};

/// Such as "SQNR 21.4 dB and cosine 0.9963 to float, on 10 inputs that did not calibrate it".
std::string to_string(const QuantizationCheck& check);

/// The check is kept in the network's tags, and so in its stage files. Empty if there was none.
std::optional<QuantizationCheck> quantization_check(const Network& network);
void set_quantization_check(Network& network, const QuantizationCheck& check);

}  // namespace npuscope
