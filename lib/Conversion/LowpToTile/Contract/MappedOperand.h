//===- MappedOperand.h - An einsum's operand, through a map -----*- C++ -*-===//

#ifndef LOWP_LIB_CONVERSION_LOWPTOTILE_CONTRACT_MAPPEDOPERAND_H
#define LOWP_LIB_CONVERSION_LOWPTOTILE_CONTRACT_MAPPEDOPERAND_H

#include "../Common/Buffer.h"

namespace lowp {

/// Where threads are along one loop: at `start + within`. Either may be null.
struct LoopPlace {
  Expr coordinate() const;

  /// A scalar multiple of `extent`.
  Expr start;
  /// A tile, which is below `extent` if there is a start.
  Expr within;
  int64_t extent = 1;
};

/// With no starts.
llvm::SmallVector<LoopPlace> placesOf(Coords coords);

/// The loop that `axis` runs along, unless the map gives it 0.
std::optional<unsigned> loopOfAxis(mlir::AffineMap map, unsigned axis);

/// An operand that a kernel reads through a map from its loops. Its value is
/// the product of an inner part and of factors that no summed loop changes.
struct MappedOperand {
  /// The loops from `firstSummed` on are summed.
  static MappedOperand of(FunctionLowering &lowering, mlir::Value value,
                          mlir::AffineMap map, unsigned firstSummed);

  /// Inside a kernel. These are tiles of `element`, which is i32, f32 or f64.
  /// The inner part is 0 where the mask is false.
  Expr loadInner(llvm::ArrayRef<LoopPlace> loops, Expr mask,
                 mlir::Type element) const;
  /// `loops` are those that are not summed.
  Exprs loadFactors(Coords loops, Expr mask, mlir::Type element) const;

  /// The loop of each axis that has one, innermost first.
  llvm::SmallVector<unsigned> loops() const;

  Buffers parts;
  /// Null for a plain tensor.
  QTensorType type;
  mlir::AffineMap map;
  plan::OuterScales outer;
};

/// The size of each loop, static if any axis of it is. Requires that they
/// agree.
Exprs loopSizes(llvm::ArrayRef<MappedOperand> operands);

/// `sums + lhs * rhs`, which floats round once.
inline Expr addProduct(Expr sums, Expr lhs, Expr rhs) {
  return sums.element().isInteger() ? lhs * rhs + sums
                                    : multiplyAdd(lhs, rhs, sums);
}

} // namespace lowp

#endif // LOWP_LIB_CONVERSION_LOWPTOTILE_CONTRACT_MAPPEDOPERAND_H
