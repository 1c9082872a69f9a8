//===- Steps.h - The steps of raising and legalizing ------------*- C++ -*-===//
//
// A step leaves the ops that it replaces in place and unused, for `cleanUp`.
//
//===----------------------------------------------------------------------===//

#ifndef LOWP_LIB_CONVERSION_RAISE_STEPS_H
#define LOWP_LIB_CONVERSION_RAISE_STEPS_H

#include "Elements/Generics.h"

#include "lowp/Conversion/Raise.h"
#include "lowp/Dialect/Lowp/IR/LowpDialect.h"

namespace lowp::raising {

/// The ops of one kind as they are now, each after those that it holds.
template <typename Op>
llvm::SmallVector<Op> collect(mlir::Operation *root) {
  llvm::SmallVector<Op> ops;
  root->walk([&](Op op) { ops.push_back(op); });
  return ops;
}

// Ops of other dialects (Foreign.cpp, Quant.cpp).

/// Rewrites TOSA's block-scaled ops, `tm_tensor.attention` and JAX's
/// `block_scaled_dot`. Other TOSA ops are left to upstream's passes.
mlir::LogicalResult importForeignOps(mlir::ModuleOp module);

/// Writes `quant`'s casts as arithmetic, and its types as their integers.
mlir::LogicalResult expandQuantCasts(mlir::ModuleOp module);

// Upstream's ops (Legalize.cpp, Gathers.cpp, SimplifySizes.cpp).

/// All of `--lowp-legalize` that hides nothing from raising.
mlir::LogicalResult expandUpstreamOps(mlir::func::FuncOp function);

/// An affine expression in `arith`. That of loops alone stays easy to match.
mlir::Value expandAffine(Builder &b, mlir::AffineExpr expr,
                         mlir::ValueRange dims, mlir::ValueRange symbols);

/// Writes `op` as a gather, if it is one that only places elements.
void expandPlacement(mlir::Operation *op);

/// Makes kernels compute the scalars that come from a tensor's elements.
void sinkDeviceScalars(mlir::func::FuncOp function);

/// Reads each input whose map does more than permute by `tensor.extract`.
void gatherOddlyMappedInputs(mlir::linalg::LinalgOp op);

/// Computes every size from the arguments', and drops the checks that hold.
void simplifySizes(mlir::func::FuncOp function);

// Raising, in order.

/// With `onlyExact`, it takes only named ops whose products are not rounded.
void raiseContractions(mlir::func::FuncOp function, bool onlyExact);
void raiseQuantizes(mlir::func::FuncOp function);
void raiseAttentions(mlir::func::FuncOp function, const RaiseOptions &options);
void raiseOperands(mlir::func::FuncOp function, const RaiseOptions &options);

// Tidying (Tidy.cpp, Rows.cpp).

bool isReshapeOrCast(mlir::Operation *op);

/// Moves each reshape of an einsum's rows one op up, and says whether any
/// moved.
bool hoistRowReshapes(mlir::func::FuncOp function);

/// The `arith.truncf` if `op` only rounds each element where it is, to nearest.
mlir::arith::TruncFOp findTruncation(mlir::Operation *op);

/// Moves roundings and reshapes to where kernels take them on.
void tidyResults(mlir::func::FuncOp function);

/// Erases unused ops, and then merges equal ones.
void cleanUp(mlir::func::FuncOp function);
void eraseUnusedOps(mlir::func::FuncOp function,
                    const llvm::DenseSet<mlir::Operation *> &except = {});

} // namespace lowp::raising

#endif // LOWP_LIB_CONVERSION_RAISE_STEPS_H
