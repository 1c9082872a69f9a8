//===- Views.h - What the shape ops share -----------------------*- C++ -*-===//

#ifndef LOWP_LIB_CONVERSION_LOWPTOTILE_VIEWS_VIEWS_H
#define LOWP_LIB_CONVERSION_LOWPTOTILE_VIEWS_VIEWS_H

#include "../Common/Buffer.h"

#include "lowp/Dialect/Lowp/IR/ShapeOps.h"

namespace lowp {

bool isReturned(mlir::Value value);

Buffer constantBuffer(Builder &b, mlir::DenseElementsAttr value);

/// The groups of a `tensor.expand_shape` or a `tensor.collapse_shape`.
llvm::SmallVector<ReshapeGroup> groupsOfReshape(mlir::Operation *op);

/// Static or dynamic offsets, sizes or steps, as i64.
Exprs hostIntegers(llvm::ArrayRef<mlir::OpFoldResult> list,
                   FunctionLowering &lowering);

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

} // namespace lowp

#endif // LOWP_LIB_CONVERSION_LOWPTOTILE_VIEWS_VIEWS_H
