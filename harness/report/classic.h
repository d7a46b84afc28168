#pragma once

#include <array>
#include <string>

#include "npuscope/runtime/profile.h"

namespace npuscope {

struct ClassicPhase {
  float ms = 0;
  std::string device;
};

/// Input, NPU, output and CPU by the classic log's rules. They need not add up.
std::array<ClassicPhase, 4> classic_phases(const Profile& profile);

/// The log's line with the four `Total_*` sums, without its newline.
std::string classic_totals(const Profile& profile);

}  // namespace npuscope
