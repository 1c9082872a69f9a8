//===- Views.h - Ops that launch no kernel of their own ---------*- C++ -*-===//

#ifndef LOWP_LIB_CONVERSION_LOWPTOTILE_VIEWS_VIEWS_H
#define LOWP_LIB_CONVERSION_LOWPTOTILE_VIEWS_VIEWS_H

#include "../Ops.h"

#include "lowp/Dialect/Lowp/IR/ShapeOps.h"

namespace lowp {

/// Lowers `op` if it is one of the ops below.
std::optional<mlir::LogicalResult> lowerView(mlir::Operation *op,
                                             FunctionLowering &lowering);

mlir::LogicalResult lower(mlir::arith::ConstantOp, FunctionLowering &);
mlir::LogicalResult lower(mlir::tensor::EmptyOp, FunctionLowering &);
mlir::LogicalResult lower(mlir::tensor::CastOp, FunctionLowering &);
mlir::LogicalResult lower(mlir::tensor::BitcastOp, FunctionLowering &);
mlir::LogicalResult lower(mlir::tensor::DimOp, FunctionLowering &);
mlir::LogicalResult lower(DimOp, FunctionLowering &);
mlir::LogicalResult lower(AssembleOp, FunctionLowering &);
mlir::LogicalResult lower(DisassembleOp, FunctionLowering &);

/// Whether the host can compute `op`, as it does for arithmetic on sizes.
bool isHostArithmetic(mlir::Operation *op);
mlir::LogicalResult lowerHostArithmetic(mlir::Operation *, FunctionLowering &);

//===----------------------------------------------------------------------===//
// What the shape ops share
//===----------------------------------------------------------------------===//

bool isReturned(mlir::Value value);

Exprs staticSizesOf(Builder &b, mlir::Type type);

/// The bits that an element of a plain tensor takes in memory.
int64_t plainBits(mlir::Type element);

Buffer constantBuffer(Builder &b, mlir::DenseElementsAttr value);

/// The groups of a `tensor.expand_shape` or a `tensor.collapse_shape`.
llvm::SmallVector<ReshapeGroup> groupsOfReshape(mlir::Operation *op);

/// Static or dynamic offsets, sizes or steps, as i64.
Exprs hostIntegers(llvm::ArrayRef<mlir::OpFoldResult> list,
                   FunctionLowering &lowering);

/// From a qtensor's sizes or coordinates to those of one of its parts. `block`
/// is that part's `getPartBlock`.
Exprs partSizes(Builder &b, llvm::ArrayRef<int64_t> block,
                llvm::ArrayRef<Expr> sizes);
Exprs partCoords(Builder &b, llvm::ArrayRef<int64_t> block, Coords coords);
/// The other way: the first of the elements that share the part's at `coords`.
Exprs firstElementOf(Builder &b, llvm::ArrayRef<int64_t> block, Coords coords);

/// The coordinates in the shape `from` of the elements at `coords` in `to`.
Exprs coordsBeforeReshape(Builder &b, llvm::ArrayRef<Expr> from,
                          llvm::ArrayRef<Expr> to,
                          llvm::ArrayRef<ReshapeGroup> groups, Coords coords);

/// The box of `source` from `offsets` on, which must start on a byte.
Buffer sliceBuffer(Builder &b, const Buffer &source, Coords offsets,
                   llvm::ArrayRef<Expr> sizes);

/// Inside a kernel: the coordinates in a gather's input of its result's
/// elements at `coords`, in a part whose gathered axis is `axis`. Without a
/// mask, they are scalars.
Exprs coordsBeforeGather(GatherOp op, FunctionLowering &lowering, size_t axis,
                         Coords coords, Expr mask);

/// Makes `view` the next part of `value` in calls where `fits` holds. In the
/// others it launches the kernel `job`, which fills a buffer by `compute`, and
/// tells the caller that a view needs the `condition`.
void defineViewOrCopy(FunctionLowering &lowering, mlir::Value value,
                      Buffer view, Expr fits, llvm::StringRef job,
                      llvm::StringRef condition,
                      llvm::function_ref<Expr(Coords, Expr)> compute);

//===----------------------------------------------------------------------===//
// Shape ops (Slice.cpp, Reshape.cpp, Concat.cpp, Gather.cpp)
//===----------------------------------------------------------------------===//

mlir::LogicalResult lower(mlir::tensor::ExtractSliceOp, FunctionLowering &);
mlir::LogicalResult lower(mlir::tensor::ExpandShapeOp, FunctionLowering &);
mlir::LogicalResult lower(mlir::tensor::CollapseShapeOp, FunctionLowering &);
mlir::LogicalResult lower(mlir::tensor::ConcatOp, FunctionLowering &);
mlir::LogicalResult lower(SliceOp, FunctionLowering &);
mlir::LogicalResult lower(ReshapeOp, FunctionLowering &);
mlir::LogicalResult lower(TransposeOp, FunctionLowering &);
mlir::LogicalResult lower(ConcatOp, FunctionLowering &);
mlir::LogicalResult lower(GatherOp, FunctionLowering &);

/// Lowers `op` if it only transposes or broadcasts, for another op to read.
std::optional<mlir::LogicalResult>
lowerRearrangement(mlir::linalg::GenericOp op, FunctionLowering &lowering);

/// Lowers `op` if it reads through a gather.
std::optional<mlir::LogicalResult> lowerGathered(DequantizeOp op,
                                                 FunctionLowering &lowering);

//===----------------------------------------------------------------------===//
// Static views of weights (WeightViews.cpp)
//===----------------------------------------------------------------------===//

/// The parts of a value that `plan::findWeight` accepts, from those of its
/// root. They serve to load single elements.
Buffers viewWeight(Builder &b, mlir::Value value, const Buffers &argument);

/// Lowers `op` if it gives such a value, and that is either computed in
/// `prepare` or read only there.
std::optional<mlir::LogicalResult> lowerWeight(mlir::Operation *op,
                                               FunctionLowering &lowering);

} // namespace lowp

#endif // LOWP_LIB_CONVERSION_LOWPTOTILE_VIEWS_VIEWS_H
