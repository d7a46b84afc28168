#pragma once

#include <vector>

#include "graph/ops/schema.h"

namespace npuscope {

/// For a Reduce op: whether each axis of its input is reduced.
std::vector<bool> reduced_axes(const OpView& view);

/// For Softmax and its kin. With `flatten`, ONNX's rule before opset 13, all axes from `axis` on
/// count as one.
AxisSplit softmax_split(const OpView& view);

}  // namespace npuscope
