// Ops that change how a tensor is stored, and not what it means. Their output's type says how.

#include "graph/ops/schema.h"

namespace npuscope {
namespace {

Types infer_stored(const OpView& view) {
  view.require_floats();
  return {{DType::float32, view.shape()}};
}

}  // namespace

Schemas boundary_schemas() {
  Schemas schemas;
  for (const char* type : {"Quantize", "Dequantize", "AlignAxis", "Cast", "PruneAxis"}) {
    schemas.push_back({type, OpClass::other, 1, 1, {}, infer_stored});
  }
  return schemas;
}

}  // namespace npuscope
