#pragma once

#include <vector>

#include "passes/quantize/ties.h"

namespace npuscope::passes {

/// Chooses factors that let each channel use most of its grid, and sets them in `equalizations`. It
/// sets none where the CPU would have to apply them for little gain. Both lists are by ValueId.
///
/// A value that only products write and read gets zero points too. Those are for `centred_grid`.
void equalize(const Plan& plan, const std::vector<std::vector<Range>>& channel_ranges,
              const TiedValues& group, bool symmetric, std::vector<Equalization>& equalizations);

/// The 8-bit grid that holds each channel's range, once that is centred on it.
Grid centred_grid(const std::vector<Range>& ranges, const Floats& factors);

}  // namespace npuscope::passes
