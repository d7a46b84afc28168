#pragma once

#include <cstddef>
#include <cstring>
#include <memory>
#include <new>

#include "npuscope/runtime/device.h"

namespace npuscope {

/// Zeroed memory of this process, aligned for any vector.
class HostBuffer : public Buffer {
 public:
  static constexpr std::size_t alignment = 64;

  explicit HostBuffer(std::size_t size_bytes)
      : size_bytes_(size_bytes),
        data_(static_cast<std::byte*>(::operator new(size_bytes, std::align_val_t{alignment}))) {
    std::memset(data_.get(), 0, size_bytes);
  }

  std::size_t size_bytes() const override { return size_bytes_; }
  std::byte* data() const { return data_.get(); }

 private:
  struct Free {
    void operator()(std::byte* data) const { ::operator delete(data, std::align_val_t{alignment}); }
  };

  std::size_t size_bytes_;
  std::unique_ptr<std::byte, Free> data_;
};

/// The address of a placement in a HostBuffer.
inline std::byte* address_of(Placement placement) {
  return static_cast<HostBuffer*>(placement.buffer)->data() + placement.offset_bytes;
}

}  // namespace npuscope
