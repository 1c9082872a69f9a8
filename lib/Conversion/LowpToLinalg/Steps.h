//===- Steps.h - The steps of --lowp-to-linalg ------------------*- C++ -*-===//

#ifndef LOWP_LIB_CONVERSION_LOWPTOLINALG_STEPS_H
#define LOWP_LIB_CONVERSION_LOWPTOLINALG_STEPS_H

#include "Tensors.h"

#include "mlir/IR/BuiltinOps.h"

namespace lowp::to_linalg {

/// Runs `decompose`, lowers each op (Ops/), and ends with `storeAsBytes`.
mlir::LogicalResult lowerModule(mlir::ModuleOp module);

/// Passes qtensors as their parts everywhere but between lowp's own ops.
mlir::LogicalResult decompose(mlir::ModuleOp module);

/// Removes each `lowp.disassemble` of a `lowp.assemble`, then those left
/// unused.
void cancelAssembles(mlir::ModuleOp module);

/// Makes every integer signless, and every element of 2 to 8 bits an i8.
mlir::LogicalResult storeAsBytes(mlir::ModuleOp module);

} // namespace lowp::to_linalg

#endif // LOWP_LIB_CONVERSION_LOWPTOLINALG_STEPS_H
