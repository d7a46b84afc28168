#pragma once

#include <vector>

#include "passes/quantize/statistics.h"

namespace npuscope::passes {

/// The range that each channel of a calibrated value should be able to hold at 8 bits. It need not
/// hold zero. None is wider than the whole value's was. With `clips`, rare outliers are left out.
///
/// A channel alone goes further on unseen inputs than a whole value does, by much in some layers.
/// So its headroom is cross-validated: each channel's most extreme frame stands in for an unseen
/// one.
std::vector<Range> channel_ranges(const ValueStatistics& statistics, std::int64_t frames,
                                  bool clips);

Range with_zero(Range range);

}  // namespace npuscope::passes
