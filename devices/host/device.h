#pragma once

#include "npuscope/runtime/device_registry.h"

namespace npuscope::host {

/// host://, the reference NPU simulated on this machine's cores.
DeviceDriver driver();

}  // namespace npuscope::host
