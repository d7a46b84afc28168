#pragma once

#include <functional>
#include <map>
#include <optional>

#include "graph/ops/activation.h"

namespace npuscope::passes {

/// Gives a function's value at each of some points.
using Function = std::function<Floats(const Floats&)>;

/// Fits activations to functions. It remembers each, since a network has few different ones.
class CurveFitter {
 public:
  /// Empty unless the curve stays within one 8-bit step of the function everywhere, far out too.
  /// One that is straight between 0, 3 and 6, as ReLU6 is, or a parabola, as hard swish is, is
  /// exact.
  const std::optional<Activation>& fit(const Function& function);

 private:
  std::map<std::string, std::optional<Activation>> known_;
};

}  // namespace npuscope::passes
