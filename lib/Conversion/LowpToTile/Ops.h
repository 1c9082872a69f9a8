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

/// Reports something valid that has no GPU lowering.
mlir::LogicalResult refuse(mlir::Location loc, const llvm::Twine &cause,
                           const llvm::Twine &remedy);

/// Whether kernels can hold and compute with this scalar type.
bool isKernelScalar(mlir::Type type);

/// The type that arithmetic uses: signless, and i64 for an index.
mlir::Type computeType(mlir::Type scalar);

/// Widens or narrows integers that stand for the user's type `element`.
Expr resizeInteger(Expr values, mlir::Type element, int64_t bits);

//===----------------------------------------------------------------------===//
// Ops that launch no kernel of their own (Views.cpp)
//===----------------------------------------------------------------------===//

mlir::LogicalResult lower(mlir::arith::ConstantOp, FunctionLowering &);
mlir::LogicalResult lower(mlir::tensor::EmptyOp, FunctionLowering &);
mlir::LogicalResult lower(mlir::tensor::CastOp, FunctionLowering &);
mlir::LogicalResult lower(mlir::tensor::DimOp, FunctionLowering &);
mlir::LogicalResult lower(DimOp, FunctionLowering &);
mlir::LogicalResult lower(AssembleOp, FunctionLowering &);
mlir::LogicalResult lower(DisassembleOp, FunctionLowering &);

/// Whether the host can compute `op`, as it does for arithmetic on sizes.
bool isHostArithmetic(mlir::Operation *op);
mlir::LogicalResult lowerHostArithmetic(mlir::Operation *, FunctionLowering &);

//===----------------------------------------------------------------------===//
// Reshapes (Reshape.cpp)
//===----------------------------------------------------------------------===//

mlir::LogicalResult lower(mlir::tensor::ExpandShapeOp, FunctionLowering &);
mlir::LogicalResult lower(mlir::tensor::CollapseShapeOp, FunctionLowering &);

//===----------------------------------------------------------------------===//
// Elementwise ops (Elementwise.cpp)
//===----------------------------------------------------------------------===//

mlir::LogicalResult lower(mlir::linalg::GenericOp, FunctionLowering &);

/// Fails unless kernels support each op and type in `region`.
mlir::LogicalResult checkBody(mlir::Region &region);

/// Requires that each epilogue input fits the result, once that is defined.
void requireEpilogueSizes(plan::MatmulOp op, FunctionLowering &lowering);

/// One op of a region that `emitBody` accepts, applied to tiles or scalars.
Exprs emitArithmetic(Builder &b, mlir::Operation *op, Exprs operands);

//===----------------------------------------------------------------------===//
// Blocks (Blocks.cpp) and quantization (Quantize.cpp)
//===----------------------------------------------------------------------===//

/// The number of blocks along each axis. `block` is as in a qtensor's type.
Exprs countBlocks(Builder &b, llvm::ArrayRef<Expr> sizes,
                  llvm::ArrayRef<int64_t> block);

/// The coordinates of the block that holds each element.
Exprs blockCoords(Coords coords, llvm::ArrayRef<int64_t> block);

/// Requires that the scales, zero points and offsets among `parts` have one
/// element for each block of the codes. `owner` names them in the message.
void requireBlockCounts(QTensorType type, llvm::ArrayRef<Buffer> parts,
                        const llvm::Twine &owner);

/// The least and greatest element of some blocks, as f32 tiles.
struct BlockRange {
  Exprs coords;
  Expr mask, lo, hi;
};

/// Launches kernels that find the range of each block of `input`, and runs
/// `finish` on it in the last of them. Both ends are 0 in an empty block, and
/// NaN in one that holds a NaN.
void emitBlockRanges(FunctionLowering &lowering, const Buffer &input,
                     llvm::ArrayRef<int64_t> block,
                     llvm::function_ref<void(const BlockRange &)> finish);

mlir::LogicalResult lower(QuantizeOp, FunctionLowering &);
mlir::LogicalResult lower(DequantizeOp, FunctionLowering &);

} // namespace lowp

#endif // LOWP_LIB_CONVERSION_LOWPTOTILE_OPS_H
