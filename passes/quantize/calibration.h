#pragma once

#include <optional>
#include <vector>

#include "npuscope/graph/calibration_data.h"
#include "passes/quantize/moments.h"
#include "passes/quantize/plan.h"
#include "passes/quantize/statistics.h"

namespace npuscope::passes {

using Frames = std::vector<CalibrationData::Frame>;

/// What one pass of the float network over the calibration data showed.
struct Calibration {
  std::vector<std::optional<ValueStatistics>> values;  ///< Of those that may need a scale.
  std::vector<std::optional<InputMoments>> inputs;     ///< By op, where weights are to be rounded.
  std::int64_t frames = 0;
  Frames first_frames;  ///< A few of those.
  Frames held_out;      ///< These were not shown to the quantizer.
};

/// How many frames `Calibration::first_frames` has at most.
inline constexpr std::size_t kept_frames = 8;

/// `axes` has the axis of each value whose channels are to be told apart, and else -1. Without
/// `in_full`, every frame is used and only ranges are measured.
Calibration calibrate(const Plan& plan, const std::vector<int>& axes, const CalibrationData& data,
                      bool in_full);

/// How many copies of the network to run side by side. Each takes an equal share of the threads.
int copies_to_run(const Network& network, const CalibrationData& data);

}  // namespace npuscope::passes
