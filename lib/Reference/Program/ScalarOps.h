//===- ScalarOps.h - The arith and math ops, one element --------*- C++ -*-===//

#ifndef LOWP_LIB_REFERENCE_PROGRAM_SCALAROPS_H
#define LOWP_LIB_REFERENCE_PROGRAM_SCALAROPS_H

#include "../Estimates.h"
#include "mlir/IR/Operation.h"

#include <functional>
#include <optional>

namespace lowp::reference {

/// The meaning of an elementwise op.
struct ScalarOp {
  /// Where the function's extremes over a box of operands lie.
  enum class Kind : uint8_t {
    /// At the corners, or where an operand is 0.
    Monotonic,
    /// Also where the two operands are equal.
    Comparison,
    /// Anywhere, but the slope is at most 1.
    Wave,
    /// Anywhere.
    Erratic
  };

  /// A float result is not yet rounded to its type. An integer result is NaN if
  /// it is undefined, or no double equals it.
  std::function<double(const double *operands)> apply;
  Kind kind = Kind::Monotonic;
  /// How far a kernel's approximation may be from `result`. Null if it is
  /// exact.
  double (*tolerance)(double operand, double result) = nullptr;
};

/// Returns nothing for an op that the interpreter does not know.
std::optional<ScalarOp> lookupScalarOp(mlir::Operation *op);

/// Applies `op` to each element, and bounds the results if `withIntervals` and
/// they are inexact.
mlir::FailureOr<Estimates>
applyScalarOp(mlir::Operation *op, llvm::ArrayRef<const Estimates *> operands,
              bool withIntervals);

} // namespace lowp::reference

#endif // LOWP_LIB_REFERENCE_PROGRAM_SCALAROPS_H
