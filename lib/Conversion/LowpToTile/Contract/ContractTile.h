//===- ContractTile.h - A contraction's tile of sums ------------*- C++ -*-===//

#ifndef LOWP_LIB_CONVERSION_LOWPTOTILE_CONTRACT_CONTRACTTILE_H
#define LOWP_LIB_CONVERSION_LOWPTOTILE_CONTRACT_CONTRACTTILE_H

#include "../Common/Buffer.h"

namespace lowp {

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

} // namespace lowp

#endif // LOWP_LIB_CONVERSION_LOWPTOTILE_CONTRACT_CONTRACTTILE_H
