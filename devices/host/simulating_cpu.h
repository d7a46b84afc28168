#pragma once

#include <memory>

#include "npuscope/runtime/device.h"

namespace npuscope::host {

/// The CPU of a PartialDevice's session. It simulates the ops that the device declines, as CPU
/// time.
std::shared_ptr<Device> make_simulating_cpu();

}  // namespace npuscope::host
