//===- Legalize.h - The rewrites of --lowp-legalize -------------*- C++ -*-===//

#ifndef LOWP_LIB_CONVERSION_RAISE_LEGALIZE_LEGALIZE_H
#define LOWP_LIB_CONVERSION_RAISE_LEGALIZE_LEGALIZE_H

#include "../Steps.h"

namespace lowp::raising {

/// Writes `affine.apply`, `affine.min` and `affine.max` in `arith`.
void expandAffineOps(mlir::func::FuncOp function);

/// Writes `op` as a gather, if it is one that only places elements.
void expandPlacement(mlir::Operation *op);

/// Makes kernels compute the scalars that come from a tensor's elements.
void sinkDeviceScalars(mlir::func::FuncOp function);

/// Reads each input whose map does more than permute by `tensor.extract`.
void gatherOddlyMappedInputs(mlir::linalg::LinalgOp op);

// What those share (Gathers.cpp).

using ElementAt =
    llvm::function_ref<mlir::Value(Builder &, llvm::ArrayRef<mlir::Value>)>;

/// Lets the users of `op` read a `linalg.generic` that computes each element
/// from its indices.
void replaceByGather(Builder &b, mlir::Operation *op, ElementAt elementAt);

/// An index as a value, which is a new constant for an attribute.
mlir::Value asIndex(Builder &b, mlir::OpFoldResult number);

/// `lhs < rhs` without signs, folded if it can be.
mlir::Value isBelow(Builder &b, mlir::Value lhs, mlir::Value rhs);

/// Builds nothing for a condition that is constantly true.
void buildAssertion(Builder &b, mlir::Value condition, llvm::StringRef message);

} // namespace lowp::raising

#endif // LOWP_LIB_CONVERSION_RAISE_LEGALIZE_LEGALIZE_H
