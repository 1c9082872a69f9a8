//===- Loops.h - Kernels whose tile has an axis for each loop ---*- C++ -*-===//

#ifndef LOWP_LIB_CONVERSION_LOWPTOTILE_COMMON_LOOPS_H
#define LOWP_LIB_CONVERSION_LOWPTOTILE_COMMON_LOOPS_H

#include "Buffer.h"

namespace lowp {

/// Gives each bit of a lane, register or warp number the lowest free bit of one
/// loop's coordinate.
class LoopDealer {
public:
  explicit LoopDealer(llvm::ArrayRef<int64_t> sizes);

  int64_t bitsLeft(llvm::ArrayRef<unsigned> loops) const;
  /// Of the lowest `count` bits of a position in a tensor, how many are free.
  int64_t freeAmongLowest(llvm::ArrayRef<unsigned> loops, int64_t count) const;

  /// Adds bits of `loops`, in order, until `bases` has `size` or none are left.
  void fill(tile::Bases &bases, int64_t size, llvm::ArrayRef<unsigned> loops);
  /// Completes a layout of filled bases: the lanes left over hold duplicates.
  /// With no loop, it has one axis of size 1.
  tile::Layout finish(tile::Layout layout) const;

private:
  llvm::SmallVector<int64_t> total, taken;
};

/// Inside a kernel: passes `total` through `step` for the trips from `begin` to
/// `end`, out of `trips` in all. It makes no loop where that is a constant 0
/// or 1.
Expr foldTrips(Expr trips, Expr begin, Expr end, Expr total,
               llvm::function_ref<Expr(Expr trip, Expr total)> step);

} // namespace lowp

#endif // LOWP_LIB_CONVERSION_LOWPTOTILE_COMMON_LOOPS_H
