#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include "npuscope/graph/calibration_data.h"
#include "npuscope/runtime/device.h"
#include "npuscope/runtime/tensor.h"

namespace npuscope {

/// Gives one frame's inputs a call, and nothing after the last.
using FrameFeed = std::function<std::optional<std::vector<Tensor>>()>;

/// The range of every float32 value over the frames. It runs on one thread, so that no scale
/// depends on a thread count. Throws InputError if there is no frame.
std::vector<Range> measure_ranges(const Network& network, const FrameFeed& next_frame);

/// For the frames of the feed that `open` makes for a network. They are read once, and only a few
/// are kept. `simulator` runs the quantized network for its check; `host://` will do.
CalibrationData calibration_data(std::function<FrameFeed(const Network&)> open,
                                 std::shared_ptr<Device> simulator = nullptr);
/// The same for these frames, each a Tensor an input.
CalibrationData calibration_data(std::vector<std::vector<Tensor>> frames,
                                 std::shared_ptr<Device> simulator = nullptr);

/// That, without a simulator.
Calibrator calibrate_on(std::vector<std::vector<Tensor>> frames);

}  // namespace npuscope
