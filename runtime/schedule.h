#pragma once

#include <memory>
#include <span>
#include <vector>

#include "npuscope/runtime/device.h"

namespace npuscope {

/// A value on its way between the host and one device.
struct Copy {
  ValueId value = no_value;
  std::size_t device = 0;
  bool to_device = false;
  std::size_t size_bytes = 0;
};

/// Consecutive ops on one device, after the copies that the first of them needs.
struct Step {
  std::size_t device = 0;
  std::size_t first_op = 0;
  std::size_t op_count = 0;
  std::vector<Copy> copies;
};

/// Which device runs what. The last device is the CPU, whose memory is the host's.
struct Schedule {
  std::vector<std::size_t> device_of_op;
  /// The first is the Input op alone, and the last the Output op alone.
  std::vector<Step> steps;
};

/// Throws InputError for an op that no device can run.
Schedule make_schedule(const Network& network, std::span<const std::shared_ptr<Device>> devices,
                       bool one_op_a_step);

/// The feature maps of one device.
struct Arena {
  std::shared_ptr<Buffer> buffer;
  std::vector<Placement> placements;  ///< By ValueId.
};

/// Follows the network's memory plan if it covers the device's values, and else makes one. The
/// host's arena leaves out the network's inputs and outputs, which lie in Tensors.
Arena make_arena(const Network& network, const Schedule& schedule,
                 std::span<const std::shared_ptr<Device>> devices, std::size_t device);

}  // namespace npuscope
