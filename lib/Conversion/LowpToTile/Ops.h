//===- Ops.h - The lowering of each op, by folder ---------------*- C++ -*-===//
//
// `LowpToTile.cpp` walks a function and calls one of these for each op, or
// `lowerMatmul`, which has the folder Matmul. They all keep their values in a
// `FunctionLowering`, and build on the folder Common.
//
//===----------------------------------------------------------------------===//

#ifndef LOWP_LIB_CONVERSION_LOWPTOTILE_OPS_H
#define LOWP_LIB_CONVERSION_LOWPTOTILE_OPS_H

#include "lowp/Conversion/LowpToTile/Lowering.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlowOps.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"

namespace lowp {

//===----------------------------------------------------------------------===//
// Function: scalars, which the host computes
//===----------------------------------------------------------------------===//

mlir::LogicalResult lower(mlir::tensor::DimOp, FunctionLowering &);
mlir::LogicalResult lower(DimOp, FunctionLowering &);
mlir::LogicalResult lower(mlir::cf::AssertOp, FunctionLowering &);
mlir::LogicalResult lower(plan::RequireEqualOp, FunctionLowering &);

/// Whether the host can compute `op`, as it does for arithmetic on sizes.
bool isHostArithmetic(mlir::Operation *op);
mlir::LogicalResult lowerHostArithmetic(mlir::Operation *, FunctionLowering &);

//===----------------------------------------------------------------------===//
// Weights: values that `prepare` computes or reads
//===----------------------------------------------------------------------===//

/// Lowers `op` if `plan::findWeight` accepts its value, and that is either
/// computed in `prepare` or read only there.
std::optional<mlir::LogicalResult> lowerWeight(mlir::Operation *op,
                                               FunctionLowering &lowering);

//===----------------------------------------------------------------------===//
// Views: ops that compute nothing, and copy only where they must
//===----------------------------------------------------------------------===//

mlir::LogicalResult lower(mlir::arith::ConstantOp, FunctionLowering &);
mlir::LogicalResult lower(mlir::tensor::EmptyOp, FunctionLowering &);
mlir::LogicalResult lower(mlir::tensor::CastOp, FunctionLowering &);
mlir::LogicalResult lower(mlir::tensor::BitcastOp, FunctionLowering &);
mlir::LogicalResult lower(mlir::tensor::ExtractSliceOp, FunctionLowering &);
mlir::LogicalResult lower(mlir::tensor::ExpandShapeOp, FunctionLowering &);
mlir::LogicalResult lower(mlir::tensor::CollapseShapeOp, FunctionLowering &);
mlir::LogicalResult lower(mlir::tensor::ConcatOp, FunctionLowering &);
mlir::LogicalResult lower(AssembleOp, FunctionLowering &);
mlir::LogicalResult lower(DisassembleOp, FunctionLowering &);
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
// Generic: elementwise ops and reductions
//===----------------------------------------------------------------------===//

mlir::LogicalResult lower(mlir::linalg::GenericOp, FunctionLowering &);

//===----------------------------------------------------------------------===//
// Quantize
//===----------------------------------------------------------------------===//

mlir::LogicalResult lower(QuantizeOp, FunctionLowering &);
mlir::LogicalResult lower(DequantizeOp, FunctionLowering &);
mlir::LogicalResult lower(UpdateScaleOp, FunctionLowering &);

/// Lowers a `plan::ProducerGroup` if `op` is its last op, and else does
/// nothing.
mlir::LogicalResult lowerProducerGroup(mlir::Operation *op,
                                       FunctionLowering &lowering);

//===----------------------------------------------------------------------===//
// Contract: the steps of an einsum that are no matmul
//===----------------------------------------------------------------------===//

mlir::LogicalResult lower(plan::ContractOp, FunctionLowering &);
mlir::LogicalResult lower(plan::WidenOp, FunctionLowering &);
mlir::LogicalResult lower(plan::DiagonalOp, FunctionLowering &);
mlir::LogicalResult lower(GroupedEinsumOp, FunctionLowering &);

//===----------------------------------------------------------------------===//
// Attention
//===----------------------------------------------------------------------===//

mlir::LogicalResult lower(AttentionOp, FunctionLowering &);
mlir::LogicalResult lower(PrepareAttentionOp, FunctionLowering &);
mlir::LogicalResult lower(AppendOp, FunctionLowering &);

} // namespace lowp

#endif // LOWP_LIB_CONVERSION_LOWPTOTILE_OPS_H
