#pragma once

#include <filesystem>
#include <memory>
#include <string_view>

#include "npuscope/runtime/device_registry.h"

namespace npuscope {

/// The program's registry. It starts with the drivers of this build and the plugins that it finds;
/// add your own to it.
DeviceRegistry& device_registry();

/// Opens a device of that registry, such as "host://". Throws InputError or DeviceError.
std::shared_ptr<Device> open_device(std::string_view url);

/// Loads a plugin (plugin.h) for good, and gives its driver. Throws InputError.
DeviceDriver load_plugin(const std::filesystem::path& file);

}  // namespace npuscope
