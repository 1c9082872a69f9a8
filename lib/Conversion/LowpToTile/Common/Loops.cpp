//===- Loops.cpp - Kernels whose tile has an axis for each loop -----------===//

#include "Loops.h"

using namespace mlir;
using namespace lowp::tile;

namespace lowp {

LoopDealer::LoopDealer(ArrayRef<int64_t> sizes) : taken(sizes.size(), 0) {
  for (int64_t size : sizes)
    total.push_back(llvm::Log2_64_Ceil(std::max<int64_t>(size, 1)));
}

int64_t LoopDealer::bitsLeft(ArrayRef<unsigned> loops) const {
  int64_t bits = 0;
  for (unsigned loop : loops)
    bits += total[loop] - taken[loop];
  return bits;
}

int64_t LoopDealer::freeAmongLowest(ArrayRef<unsigned> loops,
                                    int64_t count) const {
  int64_t free = 0;
  for (unsigned loop : loops) {
    int64_t bits = std::min(total[loop], count);
    free += std::max<int64_t>(bits - taken[loop], 0);
    count -= bits;
  }
  return free;
}

void LoopDealer::fill(Bases &bases, int64_t size, ArrayRef<unsigned> loops) {
  for (unsigned loop : loops)
    while (std::ssize(bases) < size && taken[loop] < total[loop])
      bases.push_back(along(total.size(), loop, int64_t{1} << taken[loop]++));
}

Layout LoopDealer::finish(Layout layout) const {
  unsigned rank = std::max<size_t>(total.size(), 1);
  layout.lanes.resize(kLaneBits, Coord(rank, 0));
  layout.repeats.assign(rank, 1);
  return layout;
}

Expr foldTrips(Expr trips, Expr begin, Expr end, Expr total,
               function_ref<Expr(Expr, Expr)> step) {
  Builder &b = total.getBuilder();
  if (trips.constant() == 0)
    return total;
  if (trips.constant() == 1)
    return step(b.i32(0), total);
  return b.loop(begin, end, total, [&](Expr trip, Exprs carried) {
    return Exprs{step(trip, carried.front())};
  })[0];
}

} // namespace lowp
