#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "npuscope/graph/network.h"
#include "npuscope/runtime/tensor.h"

namespace npuscope {

/// Gives one frame's inputs a call, and nothing after the last.
using FrameFeed = std::function<std::optional<std::vector<Tensor>>()>;

/// The range of every float32 value over the frames. It runs on one thread, so that no scale
/// depends on a thread count. Throws InputError if there is no frame.
std::vector<Range> measure_ranges(const Network& network, const FrameFeed& next_frame);

/// A Calibrator that measures over these frames, each a Tensor an input.
Calibrator calibrate_on(std::vector<std::vector<Tensor>> frames);

}  // namespace npuscope
