//===- Body.h - Scalar regions applied to tiles -----------------*- C++ -*-===//

#ifndef LOWP_LIB_CONVERSION_LOWPTOTILE_GENERIC_BODY_H
#define LOWP_LIB_CONVERSION_LOWPTOTILE_GENERIC_BODY_H

#include "../Common/Buffer.h"

namespace lowp {

/// Fails unless kernels support each op and type in `region`.
mlir::LogicalResult checkBody(mlir::Region &region);

/// One op of a region that `emitBody` accepts, applied to tiles or scalars.
Exprs emitArithmetic(Builder &b, mlir::Operation *op, Exprs operands);

/// What a body needs besides its arguments: the loops for `linalg.index`, the
/// points that exist, the tensors of `tensor.extract`, and scalars from above.
struct Surroundings {
  Coords loops;
  Expr mask;
  llvm::function_ref<Buffer(mlir::Value)> tensor;
  llvm::function_ref<Expr(mlir::Value)> scalar;
};

/// Inside a kernel: some values of `region`, given a tile for each argument
/// that they need. It leaves out the ops that depend on a null tile, such as an
/// accumulator.
Exprs emitBodyAt(Builder &b, mlir::Region &region, llvm::ArrayRef<Expr> tiles,
                 mlir::ValueRange wanted, const Surroundings &around);

} // namespace lowp

#endif // LOWP_LIB_CONVERSION_LOWPTOTILE_GENERIC_BODY_H
