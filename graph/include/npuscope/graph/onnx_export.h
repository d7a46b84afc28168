#pragma once

#include <filesystem>

#include "npuscope/graph/network.h"

// The target npuscope::onnx.

namespace npuscope {

/// Writes a network of the quantized stage as a standard ONNX model in QDQ form, with its scales.
/// One of an earlier stage gives the model that it was. The file is written whole or not at all.
///
/// Gives a warning for each op that a provider is unlikely to accelerate in that form. Throws
/// InputError for a later stage, and for an op that ONNX lacks.
Strings write_onnx(const Network& network, const std::filesystem::path& path);

}  // namespace npuscope
