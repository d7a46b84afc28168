#pragma once

#include <optional>
#include <utility>

#include "graph/ops/schema.h"
#include "passes/quantize/lower.h"

// Some quantizers, such as NNCF, give a depthwise layer's input a grid for each channel.

namespace npuscope::passes {

struct ChannelGrids {
  int axis = 0;
  Floats scales;
  Floats zero_points;  ///< As int8.

  bool operator==(const ChannelGrids&) const = default;
};

/// Empty unless the op is a QuantizeLinear or DequantizeLinear of a feature map, with a constant
/// 8-bit grid for each channel.
std::optional<ChannelGrids> channel_grids(const Network& network, const Op& op);

/// A product's float weights times the scales of its input's channels, and the scales to store them
/// with. `own` are those that the model gave them, if any. A depthwise layer keeps its integers.
/// Any other gets 16-bit weights, since its own no longer lie on one grid.
std::pair<Floats, ModelScales> with_input_scales(const OpView& view, const ModelScales& own,
                                                 const Floats& input_scales);

}  // namespace npuscope::passes
