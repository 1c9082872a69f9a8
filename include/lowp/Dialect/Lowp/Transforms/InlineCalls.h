//===- InlineCalls.h - Replaces each call with its callee -------*- C++ -*-===//

#ifndef LOWP_DIALECT_LOWP_TRANSFORMS_INLINECALLS_H
#define LOWP_DIALECT_LOWP_TRANSFORMS_INLINECALLS_H

#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace lowp {

/// Fails with a diagnostic on recursion. So it does on a callee that has no
/// body or has branches, unless `keepOpaque` leaves such calls.
mlir::LogicalResult inlineCalls(mlir::func::FuncOp function,
                                mlir::SymbolTable &symbols,
                                bool keepOpaque = false);

} // namespace lowp

#endif // LOWP_DIALECT_LOWP_TRANSFORMS_INLINECALLS_H
