//===- ExpandMath.h - Math ops without a device library ---------*- C++ -*-===//

#ifndef LOWP_CONVERSION_EXPANDMATH_H
#define LOWP_CONVERSION_EXPANDMATH_H

#include "mlir/Pass/Pass.h"

namespace lowp {

/// `--lowp-expand-math`. Leaves only those scalar `math` ops that
/// `populateMathToLLVMConversionPatterns` turns into PTX instructions, and only
/// `arith` ops that convert to LLVM directly. Any other is an error.
std::unique_ptr<mlir::Pass> createExpandMathPass();

} // namespace lowp

#endif // LOWP_CONVERSION_EXPANDMATH_H
