#pragma once

#include <chrono>
#include <cstddef>
#include <optional>
#include <vector>

#include "npuscope/graph/network.h"

// What was measured of one frame. In a FrameTimes, each `start` counts from the frame's.

namespace npuscope {

/// One op, without the copies that it pays for.
struct OpTime {
  std::chrono::nanoseconds total{0};
  std::optional<std::chrono::nanoseconds> hard;  ///< Empty if the device cannot observe it.
  std::chrono::nanoseconds start{0};
  bool on_cpu = false;        ///< It ran on a CPU, this machine's or a board's.
  bool hides_copies = false;  ///< `total` holds transfers that cannot be told from its work.
  int fused_back = 0;         ///< If not 0, the op this many places earlier did its work too.
};

/// One value's way between host and device memory.
struct CopyTime {
  std::size_t op = 0;  ///< The op that pays for it, as an index into the network's ops.
  ValueId value = no_value;
  bool to_device = false;
  std::size_t size_bytes = 0;
  std::chrono::nanoseconds start{0};
  std::chrono::nanoseconds duration{0};
};

/// One request to a remote device, and its reply. The two clocks are not synchronised, so the
/// starts of the remote ops and copies assume that each way took half of the link time.
struct RoundTrip {
  std::chrono::nanoseconds start{0};
  std::chrono::nanoseconds duration{0};
  std::chrono::nanoseconds remote{0};  ///< The part that the other side took, by its own clock.

  std::chrono::nanoseconds link() const { return duration - remote; }
};

struct FrameTimes {
  std::chrono::steady_clock::time_point start;
  std::chrono::nanoseconds wall{0};
  /// These are empty unless the frame was profiled. `ops` is in the network's order.
  std::vector<OpTime> ops;
  std::vector<CopyTime> copies;
  std::vector<RoundTrip> round_trips;
};

}  // namespace npuscope
