//===- PlanDialect.h - The plan dialect (internal) --------------*- C++ -*-===//

#ifndef LOWP_DIALECT_PLAN_IR_PLANDIALECT_H
#define LOWP_DIALECT_PLAN_IR_PLANDIALECT_H

#include "lowp/Dialect/Lowp/IR/LowpDialect.h"
#include "mlir/Interfaces/ControlFlowInterfaces.h"

namespace lowp::plan {

/// The discardable attribute that pins the schedule of an einsum or a matmul.
constexpr llvm::StringLiteral kScheduleAttrName =
    LowpDialect::kScheduleAttrName;

/// Whether each result of `map` is one of its dimensions or the constant 0.
bool isElementwiseMap(mlir::AffineMap map);

/// Whether `value` is a function's argument that is marked `{lowp.weight}`.
bool isWeightArgument(mlir::Value value);

/// Whether `op` is an `arith` or `math` op on scalars, as an epilogue holds.
bool isScalarArithmetic(mlir::Operation *op);

} // namespace lowp::plan

#include "lowp/Dialect/Plan/IR/PlanDialect.h.inc"
#define GET_OP_CLASSES
#include "lowp/Dialect/Plan/IR/PlanOps.h.inc"

#endif // LOWP_DIALECT_PLAN_IR_PLANDIALECT_H
