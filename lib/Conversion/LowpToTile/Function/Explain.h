//===- Explain.h - What a kernel says of itself -----------------*- C++ -*-===//

#ifndef LOWP_LIB_CONVERSION_LOWPTOTILE_FUNCTION_EXPLAIN_H
#define LOWP_LIB_CONVERSION_LOWPTOTILE_FUNCTION_EXPLAIN_H

#include "lowp/Conversion/LowpToTile/Lowering.h"

namespace lowp {

/// The location of a kernel that computes these ops, with all that is in them
/// and all that is fused to them.
mlir::Location locateOps(llvm::ArrayRef<mlir::Operation *> ops);

/// Says what the kernels after `previous` do, all of which `op` launches.
void explainKernels(mlir::Operation *op, FunctionLowering &lowering,
                    mlir::Block &kernels, mlir::Operation *previous);

} // namespace lowp

#endif // LOWP_LIB_CONVERSION_LOWPTOTILE_FUNCTION_EXPLAIN_H
