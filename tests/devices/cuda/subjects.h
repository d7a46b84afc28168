#pragma once

#include <memory>
#include <vector>

#include "npuscope/runtime/device.h"

namespace npuscope::test {

/// Each program that has kernels_test.cpp defines this.
std::vector<std::shared_ptr<Device>> gpus_under_test();

}  // namespace npuscope::test
