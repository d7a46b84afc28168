#pragma once

#include <functional>
#include <optional>

#include "harness/config/config.h"
#include "npuscope/runtime/calibration.h"

// What the commands calibrate on, and what they say of the result.

namespace npuscope::cli {

/// Where a network's scales came from: "data", "inputs" or "random".
inline constexpr const char* calibration_tag = "calibration";

/// For the frames that `open` gives, with the host simulator for the check, and progress on the
/// console.
CalibrationData calibration_on(std::function<FrameFeed(const Network&)> open, const Config& config);

/// For the files that --calibrate or the config names, or else the first of `inputs`, or else
/// random numbers. The config must outlive it. `basis` is set to which it is, when they are first
/// read.
CalibrationData calibration_on_files(const Config& config, const Strings& calibrate,
                                     const Strings& inputs, std::string& basis);

/// What a reader should know before trusting the network's results: that it was calibrated without
/// data, or that it failed its check.
std::optional<std::string> calibration_note(const Network& network,
                                            std::string_view way_out = "--bits auto or --bits 16");

/// Which layers of a network with both widths have 16 bits. Otherwise empty.
std::string widths_text(const Network& network);
/// The names of the products with a 16-bit operand.
Strings int16_layers(const Network& network);

}  // namespace npuscope::cli
