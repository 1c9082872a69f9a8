//===- Generic.h - The operands and loops of a generic ----------*- C++ -*-===//

#ifndef LOWP_LIB_CONVERSION_LOWPTOTILE_GENERIC_GENERIC_H
#define LOWP_LIB_CONVERSION_LOWPTOTILE_GENERIC_GENERIC_H

#include "Body.h"

#include "mlir/Dialect/Linalg/IR/Linalg.h"

namespace lowp {

/// Fails unless kernels support this elementwise op or reduction.
mlir::LogicalResult checkGeneric(mlir::linalg::GenericOp op);

/// Picks the values that an elementwise map names. Its constant 0 gives null.
Exprs applyMap(mlir::AffineMap map, llvm::ArrayRef<Expr> values);

/// As `emitBodyAt`, for an op of `run`, whose scalar operands need no tile.
Exprs emitGenericValues(mlir::linalg::GenericOp op, FunctionLowering &lowering,
                        llvm::ArrayRef<Expr> tiles, mlir::ValueRange wanted,
                        Coords loops = {}, Expr mask = {});

/// A checked `linalg.generic`, with the buffers that it reads.
struct GenericCall {
  /// Requires that the operands' sizes agree.
  GenericCall(mlir::linalg::GenericOp op, FunctionLowering &lowering,
              llvm::function_ref<Buffer(mlir::Value)> bufferOf);

  Exprs resultSizes(mlir::OpResult result) const;
  /// Inside a kernel: a value of the body at some points of the loops.
  Expr emitAt(Coords points, Expr mask, mlir::Value wanted) const;
  /// Launches the kernels that fill `target`.
  void emit(mlir::OpResult result, const Buffer &target) const;

  mlir::linalg::GenericOp op;
  FunctionLowering &lowering;
  /// That of a scalar operand is empty.
  llvm::SmallVector<Buffer, 3> operands;
  /// The size of each loop.
  Exprs loops;
};

/// Requires that each epilogue input fits the result, once that is defined.
void requireEpilogueSizes(plan::MatmulOp op, FunctionLowering &lowering);

} // namespace lowp

#endif // LOWP_LIB_CONVERSION_LOWPTOTILE_GENERIC_GENERIC_H
