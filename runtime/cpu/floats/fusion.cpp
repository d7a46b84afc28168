#include "runtime/cpu/floats/fusion.h"

#include <algorithm>

namespace npuscope::cpu {
namespace {

class Finder {
 public:
  Finder(const Segment& segment, const Uses& uses, int head)
      : segment_(segment),
        network_(segment.network),
        uses_(uses),
        head_(head),
        end_(static_cast<int>(segment.ops.data() - network_.ops.data() + std::ssize(segment.ops))) {
  }

  Fusion with_residual(Fusion fusion) const {
    const int index = uses_.only_consumer(fusion.result);
    if (!is(index, "Add")) return fusion;
    const Op& add = network_.ops[index];
    const ValueId other = add.inputs[add.inputs[0] == fusion.result ? 1 : 0];
    if (uses_.producer(other) >= head_ || network_.value(other).constant ||
        network_.type(other).shape != network_.type(fusion.result).shape)
      return fusion;
    fusion.epilogue.adds_residual = true;
    fusion.residual = other;
    follow(fusion, index);
    return fusion;
  }

  Fusion with_activation(Fusion fusion) const {
    using enum Curve::Kind;
    const std::vector<int>& readers = uses_.consumers(fusion.result);
    if (readers.empty() || readers.size() > 2 || readers.back() >= end_) return fusion;
    const Op& op = network_.ops[readers[0]];
    auto& [adds_residual, bounds, curve] = fusion.epilogue;
    if (readers.size() == 2) {
      if (op.type != "Sigmoid" || !is(readers[1], "Mul") ||
          uses_.only_consumer(op.outputs[0]) != readers[1])
        return fusion;
      curve.kind = silu;
    } else if (op.type == "Relu") {
      bounds.low = 0;
    } else if (op.type == "Clip") {
      bounds = {op.get_float("min", bounds.low), op.get_float("max", bounds.high)};
    } else if (op.type == "LeakyRelu") {
      curve = {leaky, op.get_float("alpha", 0.01F)};
    } else if (op.type == "Sigmoid" || op.type == "HardSwish") {
      curve.kind = op.type == "Sigmoid" ? sigmoid : hard_swish;
    } else {
      return fusion;
    }
    for (const int index : readers) follow(fusion, index);
    return fusion;
  }

  /// The result is written before its time. That is safe in the memory of the head's own result,
  /// or if no other op runs in between and it covers nothing that the kernel reads.
  bool has_room(const Fusion& fusion) const {
    const Op& head = network_.ops[head_];
    const Placement own = segment_.placements[head.outputs[0]];
    const Placement result = segment_.placements[fusion.result];
    if (fusion.followers.empty()) return true;
    if (own.buffer != nullptr && own.buffer == result.buffer &&
        own.offset_bytes == result.offset_bytes)
      return true;
    const auto is_covered = [&](ValueId id) {
      return id != no_value && overlap(id, fusion.result);
    };
    return fusion.followers.back() == head_ + std::ssize(fusion.followers) &&
           std::ranges::none_of(head.inputs, is_covered) && !is_covered(fusion.residual);
  }

 private:
  bool is(int index, std::string_view type) const {
    return index != Uses::none && index < end_ && network_.ops[index].type == type;
  }

  void follow(Fusion& fusion, int index) const {
    fusion.followers.push_back(index);
    fusion.result = network_.ops[index].outputs[0];
  }

  /// What has no placement yet is a constant, or lies in a Tensor of its own.
  bool overlap(ValueId a, ValueId b) const {
    const Placement first = segment_.placements[a];
    const Placement second = segment_.placements[b];
    return first.buffer != nullptr && first.buffer == second.buffer &&
           first.offset_bytes < second.offset_bytes + network_.type(b).storage_bytes() &&
           second.offset_bytes < first.offset_bytes + network_.type(a).storage_bytes();
  }

  const Segment& segment_;
  const Network& network_;
  const Uses& uses_;
  int head_;
  int end_;
};

}  // namespace

Fusion find_fusion(const Segment& segment, const Uses& uses, int index, bool can_add) {
  const Finder finder(segment, uses, index);
  Fusion alone{.result = segment.network.ops[index].outputs[0]};
  const Fusion added = can_add ? finder.with_residual(alone) : alone;
  for (const Fusion& fusion : {finder.with_activation(added), added}) {
    if (finder.has_room(fusion)) return fusion;
  }
  return alone;
}

}  // namespace npuscope::cpu
