#pragma once

#include <optional>
#include <string>
#include <vector>

#include "npuscope/passes/compile.h"
#include "passes/quantize/grid.h"

namespace npuscope::passes {

struct OpPlan {
  bool on_npu = false;
  std::string cpu_reason;
  bool kept_in_float = false;
  int bits = 8;
  /// For the DequantizeLinear that ends a rounding by the model: the float value that is rounded.
  ValueId rounds = no_value;
};

/// Where a feature map's grid comes from, should it need one.
struct GridSource {
  std::optional<Grid> from_model;
  ValueId range_of = no_value;  ///< Otherwise: the value whose calibrated range it covers.

  bool operator==(const GridSource&) const = default;
};

struct ValuePlan {
  GridSource source;
  int bits = 8;
};

struct Plan {
  std::vector<OpPlan> ops;
  std::vector<ValuePlan> values;
};

/// Decides what is quantized, and how finely, for the result of `group_functions`.
///
/// Every convolution and matrix product that the NPU can run goes there, and so does what lies
/// between them. After the last one, an op stays only if that costs no more than its own rounding:
/// a detector's head joins coordinates and scores, which no one scale could hold.
Plan make_plan(const Network& network, const std::vector<Op>& ops, const CompileOptions& options);

}  // namespace npuscope::passes
