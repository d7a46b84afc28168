#include "runtime/cpu/kernels.h"

namespace npuscope::cpu {

Kernel make_onednn_kernel(const OpView&, Workers&) { return {}; }

std::string onednn_version() { return {}; }

}  // namespace npuscope::cpu
