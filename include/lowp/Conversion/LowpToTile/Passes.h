//===- Passes.h - From tensors to kernels -----------------------*- C++ -*-===//

#ifndef LOWP_CONVERSION_LOWPTOTILE_PASSES_H
#define LOWP_CONVERSION_LOWPTOTILE_PASSES_H

#include "mlir/IR/BuiltinOps.h"
#include "mlir/Pass/Pass.h"

namespace lowp {

#define GEN_PASS_DECL
#define GEN_PASS_REGISTRATION
#include "lowp/Conversion/LowpToTile/Passes.h.inc"

} // namespace lowp

#endif // LOWP_CONVERSION_LOWPTOTILE_PASSES_H
