#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "devices/host/map_loops.h"

namespace npuscope::host {

/// Turns each stored number into another. Copies share their entries.
class Table {
 public:
  /// `entries` has one for each number that `from` can store, from the least on.
  Table(Encoding from, Encoding to, std::span<const std::byte> entries);
  /// The same real numbers in another encoding.
  static Table requantizing(Encoding from, Encoding to);

  /// `count` is a multiple of 4. `to` may be `from` if both types are one.
  void apply(const std::byte* from, std::byte* to, std::int64_t count) const;

 private:
  const MapLoops& loops_;
  Encoding from_;
  Encoding to_;
  std::shared_ptr<const ByteTable> bytes_;  ///< Either this is set, or the next.
  std::shared_ptr<const std::vector<std::byte>> entries_;
};

}  // namespace npuscope::host
