//===- FuseResults.h - What a matmul's kernel takes on besides --*- C++ -*-===//

#ifndef LOWP_LIB_DIALECT_PLAN_TRANSFORMS_FUSERESULTS_H
#define LOWP_LIB_DIALECT_PLAN_TRANSFORMS_FUSERESULTS_H

#include "lowp/Dialect/Plan/IR/PlanDialect.h"
#include "mlir/IR/PatternMatch.h"

namespace lowp::plan {

/// Turns the two halves of one product, which one op joins, into products of
/// the halves of its weights.
void populateHalvingPatterns(mlir::RewritePatternSet &patterns);

/// Once its epilogue is complete, gives `op` a second product of the same x
/// that the epilogue reads.
void fuseSecondProduct(MatmulOp op);

/// Does that, and gives it the quantizes and amaxes of its result.
void fuseAround(MatmulOp op);

/// Gives `op` the amaxes of its result, and the quantizes whose scales are
/// given.
void fuseAround(AttentionOp op);

} // namespace lowp::plan

#endif // LOWP_LIB_DIALECT_PLAN_TRANSFORMS_FUSERESULTS_H
