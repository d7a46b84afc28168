#pragma once

#include <functional>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "npuscope/runtime/device.h"

namespace npuscope {

/// `scheme://address?key=value&key=value`
struct DeviceUrl {
  std::string scheme;  ///< In lower case.
  std::string address;
  std::map<std::string, std::string> options;

  /// A bare scheme, such as "host", will do. `%XX` in an option is decoded. Throws InputError.
  static DeviceUrl parse(std::string_view text);
};

/// One kind of device.
struct DeviceDriver {
  std::string scheme;
  std::string usage;  ///< The form of its URL.
  std::string description;
  /// Throws InputError for a URL that it does not take, and DeviceError if the device fails.
  std::function<std::shared_ptr<Device>(const DeviceUrl&)> open;
};

/// Listing drivers is cheap, and opens nothing. Adding one is not thread-safe.
class DeviceRegistry {
 public:
  /// Throws InputError if the scheme is taken.
  void add(DeviceDriver driver);
  const std::vector<DeviceDriver>& drivers() const { return drivers_; }
  std::shared_ptr<Device> open(std::string_view url) const;

 private:
  std::vector<DeviceDriver> drivers_;
};

}  // namespace npuscope
