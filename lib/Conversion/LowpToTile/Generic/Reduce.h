//===- Reduce.h - Sums, maxima and minima of tiles --------------*- C++ -*-===//

#ifndef LOWP_LIB_CONVERSION_LOWPTOTILE_GENERIC_REDUCE_H
#define LOWP_LIB_CONVERSION_LOWPTOTILE_GENERIC_REDUCE_H

#include "Generic.h"

#include "lowp/Dialect/Plan/IR/Reduction.h"

namespace lowp {

/// Turns the terms of any reduction into keys of 32 or 64 bits, on which one of
/// the tile dialect's three combiners does the same.
class ReductionKeys {
public:
  /// `element` is the type of the op's result.
  ReductionKeys(Builder &b, plan::Reduction::Combiner kind, mlir::Type element);

  mlir::Type type() const { return keyType; }
  tile::Combiner combiner() const { return tileCombiner; }

  /// The key that changes nothing.
  Expr neutral() const;
  Expr keyOf(Expr term) const;
  Expr combine(Expr lhs, Expr rhs) const;
  /// The op's result, from its init and the combined keys of its terms.
  Expr finish(Expr init, Expr keys) const;

private:
  bool skipsNan() const;
  bool isUnsigned() const;

  Builder &b;
  plan::Reduction::Combiner kind;
  mlir::Type element, wide, keyType;
  tile::Combiner tileCombiner;
};

/// Fails unless kernels support this op, which has a reduction loop.
mlir::LogicalResult checkReduction(mlir::linalg::GenericOp op);

/// Whether only reductions use `value`, and start from a constant in its place.
bool isOnlyConstantInit(mlir::Value value);

/// The constant that a reduction starts from, or null if it must be loaded.
Expr constantInit(Builder &b, const plan::Reduction &reduction);

/// Launches the kernels of a checked reduction.
void emitReduction(const GenericCall &call, const Buffer &target);

} // namespace lowp

#endif // LOWP_LIB_CONVERSION_LOWPTOTILE_GENERIC_REDUCE_H
