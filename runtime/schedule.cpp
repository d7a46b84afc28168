#include "runtime/schedule.h"

#include <algorithm>

#include "graph/errors.h"
#include "graph/memory_plan.h"
#include "graph/ops/schema.h"

namespace npuscope {
namespace {

std::size_t choose_device(const Network& network, const Op& op,
                          std::span<const std::shared_ptr<Device>> devices) {
  if (op.kind == OpKind::io) return devices.size() - 1;
  const auto found = std::ranges::find_if(
      devices, [&](const auto& device) { return device->can_run(network, op); });
  if (found == devices.end()) {
    fail("none of the session's devices can run {}; give it an accelerator, such as host://",
         describe(op));
  }
  return found - devices.begin();
}

}  // namespace

Schedule make_schedule(const Network& network, std::span<const std::shared_ptr<Device>> devices,
                       bool one_op_a_step) {
  const std::size_t host = devices.size() - 1;
  Schedule schedule;
  std::vector<std::size_t> home(network.values.size());
  std::vector<std::vector<bool>> present(devices.size(), std::vector<bool>(network.values.size()));
  for (std::size_t i = 0; i < network.ops.size(); ++i) {
    const Op& op = network.ops[i];
    Step step{choose_device(network, op, devices), i, 1};
    for (const ValueId id : op.inputs) {
      if (id == no_value || network.value(id).constant || present[step.device][id]) continue;
      const std::size_t size_bytes = network.type(id).storage_bytes();
      if (!present[host][id]) step.copies.push_back({id, home[id], false, size_bytes});
      if (step.device != host) step.copies.push_back({id, step.device, true, size_bytes});
      present[host][id] = present[step.device][id] = true;
    }
    for (const ValueId id : op.outputs) {
      home[id] = step.device;
      present[step.device][id] = true;
    }
    schedule.device_of_op.push_back(step.device);
    const bool stands_alone =
        one_op_a_step || i <= 1 || op.kind == OpKind::io || !step.copies.empty();
    if (stands_alone || schedule.steps.back().device != step.device) {
      schedule.steps.push_back(std::move(step));
    } else {
      ++schedule.steps.back().op_count;
    }
  }
  return schedule;
}

Arena make_arena(const Network& network, const Schedule& schedule,
                 std::span<const std::shared_ptr<Device>> devices, std::size_t device) {
  const bool is_host = device + 1 == devices.size();
  std::vector<bool> uses_memory(network.ops.size());
  for (std::size_t i = 0; i < uses_memory.size(); ++i)
    uses_memory[i] = schedule.device_of_op[i] == device;
  for (const Step& step : schedule.steps) {
    // A value passes through the host on its way from one accelerator to another.
    if (is_host && std::ranges::count(step.copies, false, &Copy::to_device) > 0)
      uses_memory[step.first_op] = true;
  }
  std::vector<Block> blocks = feature_map_blocks(network, uses_memory);
  if (is_host) {
    const auto end = static_cast<int>(network.ops.size()) - 1;
    std::erase_if(blocks,
                  [&](const Block& block) { return block.first == 0 || block.last == end; });
  }

  std::uint64_t size_bytes = 0;
  const auto is_planned = [&](const Block& block) {
    return network.value(block.value).address.has_value();
  };
  if (!is_host && !blocks.empty() && std::ranges::all_of(blocks, is_planned)) {
    for (Block& block : blocks) block.offset_bytes = *network.value(block.value).address;
    size_bytes = planned_bytes(network);
  } else {
    size_bytes = place_blocks(blocks, true);
  }

  Arena arena{blocks.empty() ? nullptr : devices[device]->allocate(size_bytes),
              std::vector<Placement>(network.values.size())};
  for (const Block& block : blocks)
    arena.placements[block.value] = {arena.buffer.get(), block.offset_bytes};
  return arena;
}

}  // namespace npuscope
