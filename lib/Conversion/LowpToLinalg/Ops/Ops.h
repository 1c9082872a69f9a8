//===- Ops.h - Each of lowp's ops as linalg on plain tensors ----*- C++ -*-===//

#ifndef LOWP_LIB_CONVERSION_LOWPTOLINALG_OPS_OPS_H
#define LOWP_LIB_CONVERSION_LOWPTOLINALG_OPS_OPS_H

#include "../Tensors.h"

namespace lowp::to_linalg {

/// Each gives the value of the op's result. A qtensor is a `lowp.assemble`.
mlir::Value lower(Builder &b, QuantizeOp op);
mlir::Value lower(Builder &b, DequantizeOp op);
mlir::Value lower(Builder &b, EinsumOp op);
mlir::Value lower(Builder &b, GroupedEinsumOp op);
mlir::Value lower(Builder &b, DimOp op);
mlir::Value lower(Builder &b, SliceOp op);
mlir::Value lower(Builder &b, ReshapeOp op);
mlir::Value lower(Builder &b, TransposeOp op);
mlir::Value lower(Builder &b, ConcatOp op);
mlir::Value lower(Builder &b, GatherOp op);
mlir::Value lower(Builder &b, AppendOp op);
llvm::SmallVector<mlir::Value> lower(Builder &b, AttentionOp op);
llvm::SmallVector<mlir::Value> lower(Builder &b, PrepareAttentionOp op);
llvm::SmallVector<mlir::Value> lower(Builder &b, UpdateScaleOp op);

/// A qtensor's values, computed in `compute` and then rounded to `element`.
mlir::Value dequantize(Builder &b, mlir::Value qtensor, mlir::Type compute,
                       mlir::Type element);

/// The type in which `operands` are multiplied and summed for a `result`.
mlir::Type chooseAccumulator(mlir::TypeRange operands, mlir::Type result);

/// A plain tensor as it is, or a qtensor's values in `accumulator`.
mlir::Value toPlainOperand(Builder &b, mlir::Value operand,
                           mlir::Type accumulator);

/// Rounds each sum once, if `type` has other elements.
mlir::Value roundSums(Builder &b, mlir::Value sums,
                      mlir::RankedTensorType type);

/// The parts of `values` quantized with `scales`, or with `rule(absmax)` if
/// those are null.
Parts quantizeToParts(Builder &b, QTensorType type, mlir::Value values,
                      mlir::Value scales);

} // namespace lowp::to_linalg

#endif // LOWP_LIB_CONVERSION_LOWPTOLINALG_OPS_OPS_H
