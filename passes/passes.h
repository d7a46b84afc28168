#pragma once

#include "npuscope/passes/compile.h"

// One pass a stage. Each expects a valid network of the stage before.

namespace npuscope::passes {

void optimize(Network& network, const Evaluator& evaluate);
void quantize(Network& network, const CompileOptions& options);
void adapt(Network& network);
void generate(Network& network, bool reuse_memory);

}  // namespace npuscope::passes
