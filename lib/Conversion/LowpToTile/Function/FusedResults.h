//===- FusedResults.h - A result, and the ops fused to it -------*- C++ -*-===//

#ifndef LOWP_LIB_CONVERSION_LOWPTOTILE_FUNCTION_FUSEDRESULTS_H
#define LOWP_LIB_CONVERSION_LOWPTOTILE_FUNCTION_FUSEDRESULTS_H

#include "../Common/Buffer.h"

namespace lowp {

/// Host values. Constructing this defines all of their results.
struct FusedResults {
  FusedResults(mlir::Value value, FunctionLowering &lowering,
               const Exprs &sizes);

  /// If no other kernel or caller reads it, it has sizes but no memory.
  Buffer y;
  bool storesY = false;
  llvm::SmallVector<QuantizeOp, 1> quantizes;
  llvm::SmallVector<plan::AmaxOp, 1> amaxes;
};

} // namespace lowp

#endif // LOWP_LIB_CONVERSION_LOWPTOTILE_FUNCTION_FUSEDRESULTS_H
