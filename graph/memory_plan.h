#pragma once

#include <cstdint>
#include <vector>

#include "npuscope/graph/network.h"

namespace npuscope {

/// Every block of a plan starts at a multiple of this.
inline constexpr std::uint64_t plan_alignment_bytes = 64;

/// Memory that is needed from one op to another, both included, as indices into the network's ops.
struct Block {
  ValueId value = no_value;
  std::uint64_t size_bytes = 0;
  int first = 0;
  int last = 0;
  std::uint64_t offset_bytes = 0;
};

/// A block for each feature map that the ops marked in `chosen` read or write, in order of `first`.
/// Its life runs from the first of those ops to name it, to the last op of any kind that reads it.
std::vector<Block> feature_map_blocks(const Network& network, const std::vector<bool>& chosen);
/// The same for the ops that run on the accelerator.
std::vector<Block> device_blocks(const Network& network);

/// Sets the offsets of blocks that are in order of `first`, and gives the size of the whole. With
/// `reuse`, blocks whose lives do not meet may share memory.
std::uint64_t place_blocks(std::vector<Block>& blocks, bool reuse);

/// The device memory that the network's planned feature maps take; 0 without a plan.
std::uint64_t planned_bytes(const Network& network);

}  // namespace npuscope
