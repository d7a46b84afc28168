#pragma once

#include <memory>
#include <string_view>

#include "npuscope/runtime/device_registry.h"

namespace npuscope {

/// The program's registry. It starts with the drivers of this build; add your own to it.
DeviceRegistry& device_registry();

/// Opens a device of that registry, such as "host://". Throws InputError or DeviceError.
std::shared_ptr<Device> open_device(std::string_view url);

}  // namespace npuscope
