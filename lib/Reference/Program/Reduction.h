//===- Reduction.h - Sums, maxima and minima, and their bounds --*- C++ -*-===//

#ifndef LOWP_LIB_REFERENCE_PROGRAM_REDUCTION_H
#define LOWP_LIB_REFERENCE_PROGRAM_REDUCTION_H

#include "Program.h"

namespace lowp::reference {

/// The op that combines each term into the one accumulator of `op`. Null if
/// `op` is no reduction that the interpreter knows.
mlir::Operation *findCombineOp(mlir::linalg::LinalgOp op);

/// All elements of such a reduction, whose loops have these sizes. They have
/// intervals unless it `isExact`.
mlir::FailureOr<Estimates> evaluateReduction(const Program &program,
                                             mlir::linalg::LinalgOp op,
                                             llvm::ArrayRef<int64_t> loopSizes,
                                             bool isExact);

} // namespace lowp::reference

#endif // LOWP_LIB_REFERENCE_PROGRAM_REDUCTION_H
