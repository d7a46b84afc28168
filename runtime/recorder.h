#pragma once

#include <chrono>
#include <optional>
#include <span>
#include <vector>

#include "npuscope/runtime/device.h"
#include "npuscope/runtime/profile.h"
#include "runtime/samples.h"

namespace npuscope {

/// The copies that one op paid for in one frame. They are not part of its OpTime.
struct CopyTime {
  std::chrono::nanoseconds to_device{0};
  std::chrono::nanoseconds from_device{0};
};

/// Sums a session's times, in whole nanoseconds so that the phases add up exactly.
class Recorder {
 public:
  /// For each op: whether it runs on an accelerator.
  explicit Recorder(const std::vector<bool>& on_accelerator);

  /// `ops` and `copies` have an entry an op, or are empty for a frame that was not profiled.
  void add_frame(std::chrono::nanoseconds wall, std::span<const OpTime> ops,
                 std::span<const CopyTime> copies);
  void reset();
  /// Fills the times, and nothing about the device or the machine.
  Profile profile(const Network& network) const;

 private:
  struct OpSums {
    bool on_accelerator = false;
    OpTime time{{}, std::chrono::nanoseconds{0}};
    CopyTime copies;
  };

  std::vector<OpSums> ops_;
  Samples profiled_;
  Samples unprofiled_;
  std::int64_t warmup_ = 0;
  std::optional<double> first_frame_ms_;
};

/// Measures what one reading of the clock costs.
double clock_read_ms();

}  // namespace npuscope
