//===- Contract.cpp - Any sum of products, on CUDA cores ------------------===//
//
// A block holds a tile of sums with one axis for each loop, summed ones too. It
// adds one tile of products in each trip, and reduces the summed axes at the
// end. Where few blocks would make many trips, the trips are cut into pieces,
// and a second contraction adds the pieces. Either way the order is fixed.
//
//===----------------------------------------------------------------------===//

#include "../Common/Floats.h"
#include "../Common/Loops.h"
#include "../Ops.h"
#include "ContractTile.h"
#include "MappedOperand.h"

using namespace mlir;
using namespace lowp::tile;

namespace lowp {

/// What a dynamic size is taken to be when the tile is chosen.
static constexpr int64_t kAssumedLoopSize = 1024;
/// A sum is cut until there are this many blocks, or pieces this short.
static constexpr int64_t kWantedBlocks = 1024, kLeastPieceTrips = 16;

/// The most operands whose scales wait until after the sum.
static constexpr int64_t kMaxUnscaledOperands = 2;

/// The product, or 2^31 if that is less.
static Expr cappedProduct(Builder &b, ArrayRef<Expr> counts) {
  Expr product = b.i64(1);
  for (Expr count : counts)
    product = min(product * count, int64_t{1} << 31);
  return product;
}

namespace {
class ContractKernel {
public:
  /// Gets the coordinates of some results, their mask and their sums.
  using Finish = function_ref<void(Coords, Expr, Expr)>;

  ContractKernel(FunctionLowering &lowering, ArrayRef<MappedOperand> operands,
                 ArrayRef<Expr> sizes, unsigned firstSummed, Type accumulator,
                 bool isInvariant = false)
      : lowering(lowering), b(lowering.run()), operands(operands), sizes(sizes),
        firstSummed(firstSummed), accumulator(accumulator),
        isInvariant(isInvariant) {
    SmallVector<int64_t> assumed(sizes.size(), kAssumedLoopSize);
    for (size_t loop = isInvariant ? firstSummed : 0; loop < sizes.size();
         ++loop)
      assumed[loop] = sizes[loop].constant().value_or(kAssumedLoopSize);
    tile = ContractTile::choose(
        assumed, firstSummed,
        llvm::map_to_vector(
            operands,
            [](const MappedOperand &operand) { return operand.loops(); }),
        accumulator);
    extent = tile.layout.shape();
    for (auto [size, side] : llvm::zip(sizes, extent))
      counts.push_back(ceilDiv(size, side));
    tiles = cappedProduct(b, ArrayRef(counts).take_front(firstSummed));
    trips = cappedProduct(b, ArrayRef(counts).drop_front(firstSummed));
    require(trips <= INT32_MAX, "an einsum adds far more than 2^31 products "
                                "for each element; split it");
  }

  /// One launch, in which a block adds all the products of its results.
  void launchWhole(StringRef job, Finish finish) {
    if (tiles.constant() == 0)
      return;
    b.launch(lowering.kernelName(job), tile.warps(), tiles, [&] {
      Exprs origins(sizes.size());
      place(b.blockId(), 0, firstSummed, origins);
      report(origins, addTrips(origins, b.i32(0), trips.i32()), finish);
    });
  }

  void launch(Finish finish) {
    if (isInvariant ||
        trips.constant().value_or(INT32_MAX) < 2 * kLeastPieceTrips ||
        tiles.constant().value_or(1) > kWantedBlocks / 2)
      return launchWhole("contract", finish);
    Expr pieces = max(
        min(trips / kLeastPieceTrips, b.i64(kWantedBlocks) / max(tiles, 1)), 1);
    Expr isCut = pieces > 1;

    // The pieces are the innermost axis, for the lanes that will add them.
    Exprs shape(sizes.take_front(firstSummed));
    shape.push_back(select(isCut, pieces, b.i64(0)));
    Exprs used = llvm::map_to_vector(
        shape, [&](Expr size) { return select(isCut, size, b.i64(0)); });
    Buffer partial = lowering.allocate(
        accumulator, accumulator.getIntOrFloatBitWidth(), used);
    Expr length = ceilDiv(trips, pieces);
    b.launch(
        lowering.kernelName("contract"), tile.warps(), tiles * pieces, [&] {
          Exprs origins(sizes.size());
          Expr piece = b.blockId() % pieces.i32();
          place(b.blockId() / pieces.i32(), 0, firstSummed, origins);
          Expr begin = min(piece * length, trips);
          Expr sums =
              addTrips(origins, begin.i32(), min(begin + length, trips).i32());
          report(origins, sums, [&](Coords coords, Expr mask, Expr total) {
            Exprs slot(coords);
            slot.push_back(piece);
            b.when(
                isCut, [&] { storeElements(b, partial, slot, mask, total); },
                [&] { finish(coords, mask, total); });
          });
        });
    b.when(isCut, [&] {
      MappedOperand parts{
          {partial},
          {},
          AffineMap::getMultiDimIdentityMap(shape.size(), b.getContext()),
          {}};
      ContractKernel(lowering, parts, shape, firstSummed, accumulator)
          .launchWhole("add_pieces", finish);
    });
  }

private:
  /// Sets where tile number `index` starts along the loops in [first, end).
  void place(Expr index, unsigned first, unsigned end, Exprs &origins) const {
    for (unsigned loop = end; loop-- > first;) {
      // With an empty loop, this code is never reached.
      Expr count = max(counts[loop].i32(), 1);
      origins[loop] =
          count.constant() == 1
              ? b.i32(0)
              : (loop == first ? index : index % count) * extent[loop];
      index = index / count;
    }
  }

  LoopPlace locate(const Layout &layout, unsigned loop, Expr origin) const {
    return {origin, extent[loop] == 1 ? Expr() : b.iota(layout, loop),
            extent[loop]};
  }

  /// Narrows `mask` to where `coord` is in range.
  Expr clip(Expr mask, unsigned loop, Expr coord) const {
    if (extent[loop] == 1 ||
        sizes[loop].constant().value_or(1) % extent[loop] == 0)
      return mask;
    return mask & (coord < sizes[loop].i32());
  }

  Expr addTrip(Exprs origins, Expr trip, Expr sums) const {
    place(trip, firstSummed, sizes.size(), origins);
    // Past the end of a sum every operand is 0, since any might be infinite.
    Expr inSum = b.broadcast(b.i1(true), tile.layout);
    SmallVector<LoopPlace> places;
    Exprs coords;
    for (auto [loop, origin] : llvm::enumerate(origins)) {
      places.push_back(locate(tile.layout, loop, origin));
      coords.push_back(places.back().coordinate());
      if (loop >= firstSummed)
        inSum = clip(inSum, loop, coords.back());
    }
    Exprs values;
    for (const MappedOperand &operand : operands) {
      // Registers that differ only in other loops then share one load.
      Expr mask = inSum;
      for (unsigned loop : operand.loops())
        if (loop < firstSummed)
          mask = clip(mask, loop, coords[loop]);
      values.push_back(operand.loadInner(places, mask, accumulator));
    }
    Expr last = values.pop_back_val();
    if (values.empty())
      return sums + last;
    Expr product = values.front();
    for (Expr value : llvm::drop_begin(values))
      product = product * value;
    return addProduct(sums, product, last);
  }

  Expr addTrips(const Exprs &origins, Expr begin, Expr end) const {
    Expr sums = b.integer(tileType(tile.layout, accumulator), 0);
    sums = foldTrips(trips, begin, end, sums, [&](Expr trip, Expr before) {
      return addTrip(origins, trip, before);
    });
    for (unsigned loop = firstSummed; loop < sizes.size(); ++loop)
      sums = b.reduce(Combiner::Add, sums, loop);
    return sums;
  }

  void report(const Exprs &origins, Expr sums, Finish finish) const {
    Expr mask = b.broadcast(b.i1(true), sums.layout());
    Exprs coords;
    for (unsigned loop = 0; loop < firstSummed; ++loop) {
      coords.push_back(locate(sums.layout(), loop, origins[loop]).coordinate());
      mask = clip(mask, loop, coords.back());
    }
    finish(coords, mask, sums);
  }

  FunctionLowering &lowering;
  Builder &b;
  ArrayRef<MappedOperand> operands;
  ArrayRef<Expr> sizes;
  unsigned firstSummed;
  Type accumulator;
  /// Whether the order of a sum may depend only on its own loops.
  bool isInvariant;
  ContractTile tile;
  Coord extent;
  /// Host values: the tiles along each loop, of the result, and of one sum.
  Exprs counts;
  Expr tiles, trips;
};
} // namespace

/// Several factors may leave f32's range on the way to a result that is in it,
/// so they are applied in f64.
static Expr applyFactors(ArrayRef<MappedOperand> operands, Coords loops,
                         Expr mask, Expr sums) {
  Builder &b = sums.getBuilder();
  Exprs factors;
  for (const MappedOperand &operand : operands)
    factors.append(operand.loadFactors(loops, mask, b.getF32Type()));
  Type element = factors.size() > 1 ? b.getF64Type() : sums.element();
  Expr scaled = sums.to(element);
  for (Expr factor : factors)
    scaled = scaled * factor.to(element);
  return scaled.to(sums.element());
}

LogicalResult lower(plan::ContractOp op, FunctionLowering &lowering) {
  Builder &b = lowering.run();
  unsigned rank = op.getType().getRank();
  SmallVector<MappedOperand, 2> operands;
  for (auto [input, map] : llvm::zip_equal(
           op.getInputs(), op.getMaps().getAsValueRange<AffineMapAttr>()))
    operands.push_back(MappedOperand::of(lowering, input, map, rank));
  Exprs sizes = loopSizes(operands);
  Buffer result = lowering.defineResult(op, ArrayRef(sizes).take_front(rank));
  llvm::copy(result.sizes, sizes.begin());

  // An empty sum is 0 whatever its scales are, and may have none to read.
  Expr hasTerms = b.i1(true);
  for (Expr size : llvm::drop_begin(sizes, rank))
    hasTerms = hasTerms & (size > 0);
  for (Value size : op.getEarlierSizes())
    hasTerms = hasTerms & (lowering.scalar(size) > 0);
  // With nothing to sum, no scale has to wait. Nor may many: the product of
  // eight unscaled E5M2 codes is at the end of f32's range.
  int64_t waiting = 0;
  for (MappedOperand &operand : operands)
    if (operand.outer.any() &&
        (sizes.size() == rank || ++waiting > kMaxUnscaledOperands))
      operand.outer = {};

  ContractKernel(lowering, operands, sizes, rank, op.getAccumulator(),
                 op.getBatchInvariant())
      .launch([&](Coords coords, Expr mask, Expr sums) {
        sums = applyFactors(operands, coords, mask & hasTerms, sums);
        if (!op.getEarlierSizes().empty())
          sums = select(b.broadcast(hasTerms, sums.layout()), sums,
                        b.integer(sums.type(), 0));
        storeElements(b, result, coords, mask,
                      convertValues(sums, sums.element(), result.element));
      });
  return success();
}

} // namespace lowp
