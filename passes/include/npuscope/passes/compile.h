#pragma once

#include "npuscope/graph/network.h"

namespace npuscope {

struct CompileOptions {
  /// Needed up to the quantized stage. `npuscope::evaluate` from session.h will do.
  Evaluator evaluate;
  /// Called at most once, and only if some value has no scale from the model.
  Calibrator calibrate;
  /// 8 or 16. Values that the model has quantized itself keep their width.
  int bits = 8;
  /// Names of layers, in which `*` stands for any text. One that matches no layer is an error.
  Strings keep_int16;
  Strings keep_float;
  /// Lets feature maps whose lives do not meet share device memory, and sets the tag
  /// `compressFtmp`.
  bool reuse_memory = false;
};

/// Takes a network on to `stage`, validating it after each pass. Throws InputError, also for a
/// stage that it is already past.
Network compile(Network network, Stage stage, const CompileOptions& options = {});

/// The tag that says why an op of a quantized network runs on the CPU.
inline constexpr const char* cpu_reason_tag = "cpu_reason";

}  // namespace npuscope
