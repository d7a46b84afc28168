#pragma once

#include <chrono>
#include <cstddef>
#include <memory>
#include <optional>
#include <span>
#include <string>

#include "npuscope/graph/network.h"

namespace npuscope {

class Workers;

/// Memory of one device, freed with its last owner. It may outlive the device.
class Buffer {
 public:
  virtual ~Buffer() = default;
  virtual std::size_t size_bytes() const = 0;
};

/// Where a value lies.
struct Placement {
  Buffer* buffer = nullptr;
  std::size_t offset_bytes = 0;
};

/// What a device measured of one op in one frame.
struct OpTime {
  std::chrono::nanoseconds total{0};
  std::optional<std::chrono::nanoseconds> hard;  ///< Empty if the device cannot observe it.
};

/// A run of consecutive ops for one device. All that it refers to outlives the Program made of it.
struct Segment {
  const Network& network;
  std::span<const Op> ops;
  /// By ValueId, for every value that the ops read or write but for constants, which are the
  /// device's to load. Those of the network's inputs and outputs can change between frames.
  std::span<const Placement> placements;
  /// The session's threads, for the built-in devices that compute on this machine.
  Workers& workers;
};

/// A Segment made ready to run. Neither call allocates.
class Program {
 public:
  virtual ~Program() = default;
  /// Starts the ops. With `timed`, their times are recorded.
  virtual void submit(bool timed) = 0;
  /// Blocks until they are done. `times` has an entry an op after a timed submit, else none.
  virtual void wait(std::span<OpTime> times) = 0;
};

struct DeviceInfo {
  std::string url;
  std::string description;
  bool is_simulator = false;  ///< Its times are this machine's, not an accelerator's.
};

/// An accelerator, or a simulator of one. Failures are thrown as DeviceError.
class Device {
 public:
  virtual ~Device() = default;

  virtual DeviceInfo info() const = 0;
  virtual bool can_run(const Network& network, const Op& op) const = 0;

  virtual std::shared_ptr<Buffer> allocate(std::size_t size_bytes) = 0;
  /// Both copies block until they are done.
  virtual void copy_in(std::span<const std::byte> from, Placement to) = 0;
  virtual void copy_out(Placement from, std::span<std::byte> to) = 0;

  virtual std::unique_ptr<Program> prepare(const Segment& segment) = 0;
  /// Returns the device to a usable state after a failure. Buffers and programs stay valid.
  virtual void reset() = 0;
};

}  // namespace npuscope
