#pragma once

#include <array>

#include "graph/ops/schema.h"

// A quantized Add, Mul or the like can dequantize an input with a scale for each channel, in place
// of the input's own. So its inputs and its result can be equalized differently. Likewise, a
// depthwise Conv can have a zero point for each channel of its 8-bit input, which is what it pads
// with.

namespace npuscope {

/// The scales of each input, and the axis that they run along.
inline constexpr std::array<const char*, 3> operand_scale_attributes = {
    "left_scales", "right_scales", "scale_axis"};

inline bool has_operand_scales(const Op& op) { return op.has("scale_axis"); }
inline int operand_scale_axis(const Op& op) { return static_cast<int>(op.get_int("scale_axis")); }
/// Empty if the input keeps its own scale.
Floats operand_scales(const Op& op, std::size_t input);
void set_operand_scales(Op& op, std::size_t input, int axis, Floats scales);

inline constexpr const char* input_zero_points = "input_zero_points";
/// Whether the op is a Conv with one filter for each channel, and more than one of those.
bool is_depthwise(const OpView& view);

/// Both throw InputError. The first checks all of the above, for a quantized op.
void check_operand_scales(const OpView& view);
void check_zero_points(const Ints& zero_points, std::int64_t channels);

}  // namespace npuscope
