//===- Contract.h - The steps of an einsum, but for matmuls -----*- C++ -*-===//

#ifndef LOWP_LIB_CONVERSION_LOWPTOTILE_CONTRACT_CONTRACT_H
#define LOWP_LIB_CONVERSION_LOWPTOTILE_CONTRACT_CONTRACT_H

#include "../Ops.h"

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

/// How a block of the contraction kernel covers the loops.
struct ContractTile {
  /// `sizes` and `operands` may be approximate: any tile gives the right sums.
  /// Each operand is its loops, innermost first.
  static ContractTile
  choose(llvm::ArrayRef<int64_t> sizes, unsigned firstSummed,
         llvm::ArrayRef<llvm::SmallVector<unsigned>> operands,
         mlir::Type accumulator);

  int64_t warps() const { return int64_t{1} << layout.warps.size(); }

  /// One axis for each loop, or one of size 1 if there is no loop.
  tile::Layout layout;
};

/// Requires that the sizes or ids of a grouped einsum suit the row axes of its
/// x and the `count` of its weights. Returns the sizes of its result's rows.
Exprs requireGroupSizes(const Buffer &groups, bool byId,
                        llvm::ArrayRef<Expr> xRows, Expr count);

mlir::LogicalResult lower(plan::ContractOp, FunctionLowering &);
mlir::LogicalResult lower(GroupedEinsumOp, FunctionLowering &);
mlir::LogicalResult lower(plan::WidenOp, FunctionLowering &);
mlir::LogicalResult lower(plan::DiagonalOp, FunctionLowering &);
mlir::LogicalResult lower(plan::RequireEqualOp, FunctionLowering &);

} // namespace lowp

#endif // LOWP_LIB_CONVERSION_LOWPTOTILE_CONTRACT_CONTRACT_H
