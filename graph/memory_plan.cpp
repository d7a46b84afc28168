#include "graph/memory_plan.h"

#include <algorithm>
#include <map>

namespace npuscope {

std::vector<Block> feature_map_blocks(const Network& network, const std::vector<bool>& chosen) {
  std::vector<Block> blocks;
  std::vector<int> block_of(network.values.size(), -1);
  for (int i = 0; i < std::ssize(network.ops); ++i) {
    for (const auto* list : {&network.ops[i].inputs, &network.ops[i].outputs}) {
      for (const ValueId id : *list) {
        if (id == no_value || network.value(id).constant) continue;
        if (block_of[id] < 0 && chosen[i]) {
          block_of[id] = static_cast<int>(blocks.size());
          blocks.push_back({id, network.type(id).storage_bytes(), i});
        }
        if (block_of[id] >= 0) blocks[block_of[id]].last = i;
      }
    }
  }
  return blocks;
}

std::vector<Block> device_blocks(const Network& network) {
  std::vector<bool> on_device;
  on_device.reserve(network.ops.size());
  for (const Op& op : network.ops)
    on_device.push_back(op.kind == OpKind::hard || op.kind == OpKind::fpga);
  return feature_map_blocks(network, on_device);
}

std::uint64_t place_blocks(std::vector<Block>& blocks, bool reuse) {
  const auto end_of = [](const Block& block) {
    const std::uint64_t end = block.offset_bytes + block.size_bytes + plan_alignment_bytes - 1;
    return end - end % plan_alignment_bytes;
  };
  std::uint64_t total = 0;
  std::multimap<std::uint64_t, const Block*> alive;
  for (Block& block : blocks) {
    block.offset_bytes = reuse ? 0 : total;
    if (reuse) {
      // The lowest gap that is large enough.
      std::erase_if(alive, [&](const auto& entry) { return entry.second->last < block.first; });
      for (const auto& [offset, other] : alive) {
        if (end_of(block) <= offset) break;
        block.offset_bytes = std::max(block.offset_bytes, end_of(*other));
      }
      alive.emplace(block.offset_bytes, &block);
    }
    total = std::max(total, end_of(block));
  }
  return total;
}

std::uint64_t planned_bytes(const Network& network) {
  std::uint64_t total = 0;
  for (const Value& value : network.values) {
    if (value.address) total = std::max(total, *value.address + value.type.storage_bytes());
  }
  return total;
}

}  // namespace npuscope
