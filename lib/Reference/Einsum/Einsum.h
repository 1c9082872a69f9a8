//===- Einsum.h - Contractions in f64, and their error bound ----*- C++ -*-===//

#ifndef LOWP_LIB_REFERENCE_EINSUM_EINSUM_H
#define LOWP_LIB_REFERENCE_EINSUM_EINSUM_H

#include "Contraction.h"

namespace lowp::reference {

/// An einsum or a grouped einsum, on operands that are at hand.
struct BoundEinsum {
  /// Gives the location and the result's type, and first among its operands are
  /// the ones below.
  mlir::Operation *op;
  llvm::ArrayRef<Parts> operands;
  /// With the sizes that the compiler knows, and with the operands' own.
  Equation planned, equation;
  std::optional<Accumulate> accumulate;
};

/// The freedom that docs/numerics.md gives a kernel for one einsum.
class EinsumErrorModel {
public:
  /// `referenceTerms` is how many the interpreter adds for one element.
  EinsumErrorModel(const BoundEinsum &einsum, Fp8Cores fp8,
                   double referenceTerms);

  /// The roundings that a kernel may make.
  Recipe getRecipe() const { return recipe; }

  /// The worst and the likely interval, before rounding to the result type.
  std::pair<Interval, Interval> getIntervals(const TermSums &sums) const;

private:
  Recipe recipe;
  /// The error outside the kernel's sums, as a multiple of
  /// `TermSums::magnitude`.
  double termRelative = 0;
  /// The errors of its sums, as multiples of `TermSums::aligned` if it may use
  /// tensor cores.
  double sumRelative = 0;
  double noiseRelative = 0;
  bool mayUseTensorCores = false;
  /// What FP8 tensor cores may lose, as a multiple of `TermSums::aligned`.
  double fp8Relative = 0;
  /// The error from underflow.
  double absolute = 0;
  /// The `magnitude` above which a partial sum may overflow.
  double overflowsAbove = 0;
  /// Whether an infinity may multiply a partial sum, and not each of its terms.
  bool hasInfiniteFactor = false;
};

/// The terms that go into one element, added up over the steps that are best
/// for `planned`. Here and below, `equation` is bound to the operands' sizes.
double countTerms(const Equation &planned, const Equation &equation);

/// Evaluates the elements of each list, one list after another. Elements that
/// share no row or column cost less in separate lists.
mlir::FailureOr<Estimates> evaluateEinsum(const BoundEinsum &einsum,
                                          llvm::ArrayRef<Indices> lists,
                                          Leeway leeway);

/// Evaluates the elements at `indices`. `operands` are x, w and the groups,
/// whose shapes give `shape`.
mlir::FailureOr<Estimates> evaluateGroupedEinsum(GroupedEinsumOp op,
                                                 llvm::ArrayRef<Parts> operands,
                                                 llvm::ArrayRef<int64_t> shape,
                                                 const Indices &indices,
                                                 Leeway leeway);

} // namespace lowp::reference

#endif // LOWP_LIB_REFERENCE_EINSUM_EINSUM_H
