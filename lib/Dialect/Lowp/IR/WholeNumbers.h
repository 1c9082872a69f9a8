//===- WholeNumbers.h - Proves that floats have no fraction -----*- C++ -*-===//

#ifndef LOWP_LIB_DIALECT_LOWP_IR_WHOLENUMBERS_H
#define LOWP_LIB_DIALECT_LOWP_IR_WHOLENUMBERS_H

#include "mlir/IR/Operation.h"
#include "llvm/ADT/APFloat.h"

#include <cmath>
#include <optional>

namespace lowp::whole_numbers {

/// The range of floats that have no fraction. Unless it is finite, they may
/// also be infinite or NaN.
struct WholeRange {
  double lo = -INFINITY;
  double hi = INFINITY;

  bool isFinite() const { return std::isfinite(lo) && std::isfinite(hi); }
};

/// Nothing if an element of `value` may have a fraction.
std::optional<WholeRange> findWholeRange(mlir::Value value);

/// f16, bf16, f32 or f64, alone or in a shape of known rank.
bool hasWideFloats(mlir::Type type);

/// The value that takes all its elements from `use`, if any.
mlir::Value copyOfElements(mlir::OpOperand &use);

/// The floats of a constant that `value` is a copy of; none if there is none.
llvm::SmallVector<llvm::APFloat> constantElements(mlir::Value value);

/// Whether `op` is an `arith.truncf` without a rounding mode.
bool roundsToNearest(mlir::Operation *op);

/// Whether each element of the result equals that of some float operand.
bool picksAnOperand(mlir::Operation *op);

} // namespace lowp::whole_numbers

#endif // LOWP_LIB_DIALECT_LOWP_IR_WHOLENUMBERS_H
