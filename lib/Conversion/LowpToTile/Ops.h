//===- Ops.h - The lowering of each op but matmul ---------------*- C++ -*-===//

#ifndef LOWP_LIB_CONVERSION_LOWPTOTILE_OPS_H
#define LOWP_LIB_CONVERSION_LOWPTOTILE_OPS_H

#include "lowp/Conversion/LowpToTile/Lowering.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"

namespace lowp {

using tile::Builder;
using tile::Expr;
using tile::Exprs;

/// Reports something valid that has no lowering.
mlir::LogicalResult refuse(mlir::Location loc, const llvm::Twine &cause,
                           const llvm::Twine &remedy);

/// The location of a kernel that computes these ops, with all that is in them
/// and all that is fused to them.
mlir::Location locateOps(llvm::ArrayRef<mlir::Operation *> ops);

/// Lowers a `plan::ProducerGroup` if `op` is its last op, and else does
/// nothing.
mlir::LogicalResult lowerGroup(mlir::Operation *op, FunctionLowering &lowering);

mlir::LogicalResult lower(AttentionOp op, FunctionLowering &lowering);
mlir::LogicalResult lower(PrepareAttentionOp op, FunctionLowering &lowering);
mlir::LogicalResult lower(AppendOp op, FunctionLowering &lowering);
mlir::LogicalResult lower(UpdateScaleOp op, FunctionLowering &lowering);

/// Whether kernels can hold and compute with this scalar type.
bool isKernelScalar(mlir::Type type);

/// The type that arithmetic uses: signless, i64 for an index, and the bits of a
/// float of 8 bits or fewer.
mlir::Type computeType(mlir::Type scalar);

/// What `Buffer::dense` takes.
Expr denseBytes(Builder &b, int64_t bits, llvm::ArrayRef<Expr> sizes);

/// Widens or narrows integers that stand for the user's type `element`.
Expr resizeInteger(Expr values, mlir::Type element, int64_t bits);

//===----------------------------------------------------------------------===//
// Elementwise ops (Generic/Generic.cpp)
//===----------------------------------------------------------------------===//

mlir::LogicalResult lower(mlir::linalg::GenericOp, FunctionLowering &);

/// Fails unless kernels support this elementwise op or reduction.
mlir::LogicalResult checkGeneric(mlir::linalg::GenericOp op);

/// Picks the values that an elementwise map names. Its constant 0 gives null.
Exprs applyMap(mlir::AffineMap map, llvm::ArrayRef<Expr> values);

/// What a body needs besides its arguments: the loops for `linalg.index`, the
/// points that exist, the tensors of `tensor.extract`, and scalars from above.
struct Surroundings {
  Coords loops;
  Expr mask;
  llvm::function_ref<Buffer(mlir::Value)> tensor;
  llvm::function_ref<Expr(mlir::Value)> scalar;
};

/// Inside a kernel: some values of `region`, given a tile for each argument
/// that they need.
Exprs emitBodyAt(Builder &b, mlir::Region &region, llvm::ArrayRef<Expr> tiles,
                 mlir::ValueRange wanted, const Surroundings &around);

/// The same for an op of `run`, whose scalar operands need no tile.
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

/// Fails unless kernels support each op and type in `region`.
mlir::LogicalResult checkBody(mlir::Region &region);

/// Requires that each epilogue input fits the result, once that is defined.
void requireEpilogueSizes(plan::MatmulOp op, FunctionLowering &lowering);

/// One op of a region that `emitBody` accepts, applied to tiles or scalars.
Exprs emitArithmetic(Builder &b, mlir::Operation *op, Exprs operands);

} // namespace lowp

#endif // LOWP_LIB_CONVERSION_LOWPTOTILE_OPS_H
