//===- InPlace.h - Updates that need no copy --------------------*- C++ -*-===//

#ifndef LOWP_LIB_CONVERSION_LOWPTOTILE_FUNCTION_INPLACE_H
#define LOWP_LIB_CONVERSION_LOWPTOTILE_FUNCTION_INPLACE_H

#include "lowp/Dialect/Lowp/IR/LowpDialect.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace lowp {

/// The operand that `value` is an update of, or null.
mlir::OpOperand *findUpdated(mlir::Value value);

/// Whether `value` is an argument marked `lowp.inplace`, or one of the updates
/// that lead from it to its result.
bool isTied(mlir::Value value);

/// Whether `value` is an update of an update, in whose buffers it can be made.
bool reusesUpdate(mlir::Value value);

/// Fails if an argument marked `lowp.inplace` would need a copy.
mlir::LogicalResult checkInPlace(mlir::func::FuncOp function);

} // namespace lowp

#endif // LOWP_LIB_CONVERSION_LOWPTOTILE_FUNCTION_INPLACE_H
