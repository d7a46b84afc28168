#pragma once

#include <cstddef>
#include <string>

#include "npuscope/runtime/profile.h"

// The target npuscope::report. All text is UTF-8, and ends in a newline.

namespace npuscope {

/// The phases with their shares and bars. Empty if no frame was profiled, as is the next.
std::string phase_table(const Profile& profile);
/// The `count` slowest ops.
std::string op_table(const Profile& profile, std::size_t count = 10);
/// All that `npuscope run` prints about time.
std::string text_report(const Profile& profile);

/// The format "npuscope.profile/1".
std::string profile_json(const Profile& profile);

/// `<network>_time.txt`, as users of Icraft know it. An unknown time is written as 0.
std::string classic_log(const Profile& profile);

}  // namespace npuscope
