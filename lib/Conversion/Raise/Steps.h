//===- Steps.h - The steps of raising and legalizing ------------*- C++ -*-===//
//
// Raise.cpp puts them in order, and Elements/ has what they match and build
// with. A step leaves the ops that it replaces unused, for `cleanUp`.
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

// Ops of other dialects (Import/).

/// Rewrites TOSA's block-scaled ops, `tm_tensor.attention` and JAX's
/// `block_scaled_dot`. Other TOSA ops are left to upstream's passes.
mlir::LogicalResult importForeignOps(mlir::ModuleOp module);

/// Writes `quant`'s casts as arithmetic, and its types as their integers.
mlir::LogicalResult expandQuantCasts(mlir::ModuleOp module);

// Upstream's ops (Legalize/, SimplifySizes.cpp).

/// All of `--lowp-legalize` that hides nothing from raising.
mlir::LogicalResult expandUpstreamOps(mlir::func::FuncOp function);

/// Computes every size from the arguments', and drops the checks that hold.
void simplifySizes(mlir::func::FuncOp function);

// Raising, in order (Quantized/, Contractions.cpp, Attention/).

/// Makes a `lowp.quantize` of each division, rounding and clamp that is one.
void raiseQuantizes(mlir::func::FuncOp function);

/// Makes einsums of linalg's sums of products. With `onlyExact`, it takes only
/// named ops whose products are not rounded.
void raiseContractions(mlir::func::FuncOp function, bool onlyExact);

/// Makes a `lowp.attention` of two einsums with a softmax between them.
void raiseAttentions(mlir::func::FuncOp function, const RaiseOptions &options);

/// Gives each einsum the codes and scales that its operands come from.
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
