#pragma once

#include <string>
#include <vector>

namespace npuscope::cli {

/// Makes the streams carry UTF-8 with plain line feeds on every platform, and gives the arguments
/// after the program's name in UTF-8.
std::vector<std::string> start_console(int argc, char** argv);

}  // namespace npuscope::cli
