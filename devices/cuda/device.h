#pragma once

#include "npuscope/runtime/device_registry.h"

namespace npuscope::cuda {

/// cuda://, the reference NPU simulated on an NVIDIA GPU.
DeviceDriver driver();

}  // namespace npuscope::cuda
