//===- ContractTile.cpp - Deals a contraction's loops out to threads ------===//
//
// Each bit of a lane, register or warp number takes the lowest free bit of one
// loop's coordinate. Lanes follow memory, which is taken to be row-major.
// Registers take loops that an operand lacks, so that one load serves several
// products. For "mk,nk->mn" that gives 8 lanes along k and 4 along n, each with
// 4 x 4 sums, or 8 x 8 if it is large; for "mk->m", 32 lanes along k.
//
//===----------------------------------------------------------------------===//

#include "ContractTile.h"

#include "../Common/Loops.h"

using namespace mlir;
using namespace lowp::tile;

namespace lowp {

/// The lane bits that follow the largest tensor, and at least each other one.
static constexpr int64_t kLeadingLaneBits = 3, kOtherLaneBits = 2;
/// A tensor this much smaller than the largest stays in cache.
static constexpr int64_t kCachedBits = 6;
/// Register bits: for each of two operands' reuse, and the least that hides a
/// load's latency.
static constexpr int64_t kReuseBits = 2, kInFlightBits = 2;
/// With this many products, two operands take one more bit each.
static constexpr int64_t kManyProductsBits = 26;
static constexpr int64_t kContractWarpBits = 2;
/// Warps share a sum only if there would be fewer blocks than this otherwise.
static constexpr int64_t kEnoughBlocksBits = 9;

ContractTile ContractTile::choose(ArrayRef<int64_t> sizes, unsigned firstSummed,
                                  ArrayRef<SmallVector<unsigned>> operands,
                                  Type accumulator) {
  using Loops = SmallVector<unsigned>;
  LoopDealer dealer(sizes);
  Loops outputs = llvm::to_vector(llvm::reverse(llvm::seq(firstSummed)));
  SmallVector<Loops> tensors(operands);
  tensors.push_back(outputs);
  llvm::sort(tensors, [&](const Loops &lhs, const Loops &rhs) {
    return std::pair(dealer.bitsLeft(rhs), rhs) <
           std::pair(dealer.bitsLeft(lhs), lhs);
  });
  Loops summed;
  for (const Loops &tensor : tensors)
    for (unsigned loop : tensor)
      if (loop >= firstSummed && !llvm::is_contained(summed, loop))
        summed.push_back(loop);
  bool isLarge =
      operands.size() == 2 && !accumulator.isF64() &&
      dealer.bitsLeft(outputs) + dealer.bitsLeft(summed) >= kManyProductsBits;
  int64_t reuse = kReuseBits + (isLarge ? 1 : 0);
  int64_t cached = dealer.bitsLeft(tensors.front()) - kCachedBits;
  auto streamed = llvm::filter_to_vector(tensors, [&](const Loops &tensor) {
    return dealer.bitsLeft(tensor) > cached;
  });

  Layout layout;
  dealer.fill(layout.lanes, kLeadingLaneBits, tensors.front());
  for (const Loops &tensor : streamed)
    dealer.fill(layout.lanes,
                std::min(std::ssize(layout.lanes) +
                             dealer.freeAmongLowest(tensor, kOtherLaneBits),
                         kLaneBits),
                tensor);
  for (const Loops &tensor : tensors)
    dealer.fill(layout.lanes, kLaneBits, tensor);

  for (const Loops &operand : operands) {
    Loops lacking = llvm::filter_to_vector(outputs, [&](unsigned loop) {
      return !llvm::is_contained(operand, loop);
    });
    dealer.fill(layout.registers,
                std::min(std::ssize(layout.registers) + reuse, 2 * reuse),
                lacking);
  }
  bool shareSums =
      dealer.bitsLeft(outputs) < kEnoughBlocksBits + kContractWarpBits &&
      dealer.bitsLeft(summed) > kInFlightBits + kContractWarpBits;
  dealer.fill(layout.warps, kContractWarpBits, shareSums ? summed : outputs);
  for (const Loops *loops : {&summed, &outputs})
    dealer.fill(layout.registers, kInFlightBits, *loops);
  return {dealer.finish(layout)};
}

} // namespace lowp
