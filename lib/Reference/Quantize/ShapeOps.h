//===- ShapeOps.h - Moving a qtensor's elements -----------------*- C++ -*-===//

#ifndef LOWP_LIB_REFERENCE_QUANTIZE_SHAPEOPS_H
#define LOWP_LIB_REFERENCE_QUANTIZE_SHAPEOPS_H

#include "../Parts.h"

namespace lowp::reference {

/// Computes a slice, reshape, transpose, concat or gather of qtensors.
/// `operands` has the value of each operand, sizes and indices too.
mlir::FailureOr<Parts> evaluateShapeOp(mlir::Operation *op,
                                       llvm::ArrayRef<Parts> operands);

/// Checks that `size` elements, `step` apart from `offset` on, are among the
/// `whole` that `axis` has.
mlir::LogicalResult checkSliceAxis(mlir::Operation *op, size_t axis,
                                   int64_t offset, int64_t size, int64_t step,
                                   int64_t whole);

/// The shape of a concat, if its inputs agree.
mlir::FailureOr<llvm::SmallVector<int64_t>>
joinShapes(mlir::Operation *op, size_t axis,
           llvm::ArrayRef<llvm::ArrayRef<int64_t>> shapes);

} // namespace lowp::reference

#endif // LOWP_LIB_REFERENCE_QUANTIZE_SHAPEOPS_H
