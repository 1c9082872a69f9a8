//===- Functions.h - Elementary functions on all of f32 ---------*- C++ -*-===//

#ifndef LOWP_LIB_CONVERSION_EXPANDMATH_FUNCTIONS_H
#define LOWP_LIB_CONVERSION_EXPANDMATH_FUNCTIONS_H

#include "mlir/IR/Operation.h"

namespace lowp {

/// Emits, before a `math` op, the same value in terms of ops that upstream
/// expands well. Returns null if `op` is such an op already, or is unknown.
mlir::Value reduceToCoreMath(mlir::Operation *op);

/// Stands for an `arith.sitofp` or `arith.uitofp` to bf16, and rounds once.
mlir::Value convertToBF16(mlir::Operation *op);

} // namespace lowp

#endif // LOWP_LIB_CONVERSION_EXPANDMATH_FUNCTIONS_H
