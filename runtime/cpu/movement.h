#pragma once

#include "runtime/kernel.h"

namespace npuscope::cpu {

/// The kernel for any op for which `is_selection` holds.
Kernel make_selection(const OpView& view, Workers& workers);

}  // namespace npuscope::cpu
