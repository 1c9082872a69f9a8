//===- Arithmetic.h - What several back ends compute alike ------*- C++ -*-===//

#ifndef LOWP_DIALECT_TILE_IR_ARITHMETIC_H
#define LOWP_DIALECT_TILE_IR_ARITHMETIC_H

#include "lowp/Dialect/Tile/IR/Builder.h"

namespace lowp::tile {

Expr combineBy(Combiner combiner, Expr lhs, Expr rhs);

/// Sets the last bit of `nearest` unless `error`, the exact number less it, is
/// 0. It can then be rounded again.
Expr roundToOdd(Expr nearest, Expr error);

/// `lhs * rhs + addend` of 16-bit floats' values, as an f64 rounded to odd.
Expr multiplyAddToOdd(Expr lhs, Expr rhs, Expr addend);

/// If `op` divides integers, makes it divide by 1 where it would be undefined,
/// as it may be in a lane that holds no element. `b` is before `op`.
void guardDivisor(Builder &b, mlir::Operation *op);

} // namespace lowp::tile

#endif // LOWP_DIALECT_TILE_IR_ARITHMETIC_H
