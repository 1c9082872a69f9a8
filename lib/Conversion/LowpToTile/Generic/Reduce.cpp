//===- Reduce.cpp - The kernels of a linalg reduction ---------------------===//
//
// A block holds a tile of keys with one axis for each loop. It combines one
// tile of terms into it in each trip, and reduces the tile at the end. Many
// trips are cut into pieces, which a second kernel combines. Both the tile and
// the cuts follow from the reduced sizes and the loops inside those, so no
// outer size changes the order of a sum.
//
//===----------------------------------------------------------------------===//

#include "Reduce.h"

#include "../Common/Diagnostics.h"
#include "../Common/Floats.h"
#include "../Common/Loops.h"

using namespace mlir;
using namespace lowp::tile;

namespace lowp {

static constexpr int64_t kReduceRegisterBits = 3, kReduceWarpBits = 2;
/// What a dynamic size is taken to be, in bits.
static constexpr int64_t kAssumedSizeBits = 10;
static constexpr int64_t kLeastTripsInPiece = 16, kMostPieces = 1024;

/// Lanes follow memory. Registers and warps take reduced loops while any are
/// left. `order` has all loops, innermost first.
static Layout chooseReduceTile(ArrayRef<Expr> sizes, ArrayRef<unsigned> order,
                               ArrayRef<unsigned> reduced) {
  LoopDealer dealer(llvm::map_to_vector(sizes, [](Expr size) {
    return size.constant().value_or(1 << kAssumedSizeBits);
  }));
  auto reducedInOrder = llvm::filter_to_vector(
      order, [&](unsigned loop) { return llvm::is_contained(reduced, loop); });
  Layout layout;
  dealer.fill(layout.lanes, kLaneBits, order);
  for (ArrayRef<unsigned> loops : {ArrayRef(reducedInOrder), order}) {
    dealer.fill(layout.registers, kReduceRegisterBits, loops);
    dealer.fill(layout.warps, kReduceWarpBits, loops);
  }
  return dealer.finish(layout);
}

namespace {
class ReduceKernel {
public:
  /// Gives the keys at some points of the loops, where the mask is true.
  using Keys = function_ref<Expr(Coords, Expr)>;
  /// Gets some points of the loops that are kept, their mask and their keys.
  using Finish = function_ref<void(Coords, Expr, Expr)>;

  ReduceKernel(FunctionLowering &lowering, const ReductionKeys &keys,
               ArrayRef<Expr> sizes, ArrayRef<unsigned> order,
               ArrayRef<unsigned> reducedLoops, Keys keysAt)
      : lowering(lowering), b(lowering.run()), keys(keys), sizes(sizes),
        keysAt(keysAt), layout(chooseReduceTile(sizes, order, reducedLoops)),
        extent(layout.shape()), tiles(b.i64(1)), trips(b.i64(1)) {
    for (auto [size, side] : llvm::zip_equal(sizes, extent))
      counts.push_back(ceilDiv(size, side));
    for (unsigned loop : order) {
      bool isReduced = llvm::is_contained(reducedLoops, loop);
      (isReduced ? reduced : kept).push_back(loop);
      Expr &product = isReduced ? trips : tiles;
      product = min(product * counts[loop], int64_t{1} << 31);
    }
    require(trips <= INT32_MAX, "a reduction combines far more than 2^31 terms "
                                "for each element; split it");
  }

  void launch(Finish finish) {
    Expr pieces = max(min(trips / kLeastTripsInPiece, kMostPieces), 1);
    if (pieces.constant() == 1 || tiles.constant() == 0)
      return launchWhole("reduce", finish);
    Expr isCut = pieces > 1;

    // The pieces are the innermost axis, for the lanes that will combine them.
    Exprs shape;
    for (unsigned loop : llvm::reverse(kept))
      shape.push_back(select(isCut, sizes[loop], b.i64(0)));
    shape.push_back(select(isCut, pieces, b.i64(0)));
    Buffer partial = lowering.allocate(
        keys.type(), keys.type().getIntOrFloatBitWidth(), shape);
    Expr length = ceilDiv(trips, pieces);
    b.launch(lowering.kernelName("reduce"), warps(), tiles * pieces, [&] {
      Expr piece = b.blockId() % pieces.i32();
      Expr begin = min(piece * length, trips);
      reduceTrips(b.blockId() / pieces.i32(), begin.i32(),
                  min(begin + length, trips).i32(),
                  [&](Coords loops, Expr mask, Expr total) {
                    Exprs slot;
                    for (unsigned loop : llvm::reverse(kept))
                      slot.push_back(loops[loop]);
                    slot.push_back(piece);
                    b.when(
                        isCut,
                        [&] { storeElements(b, partial, slot, mask, total); },
                        [&] { finish(loops, mask, total); });
                  });
    });
    b.when(isCut, [&] { combinePieces(partial, finish); });
  }

private:
  int64_t warps() const { return int64_t{1} << layout.warps.size(); }

  void launchWhole(StringRef job, Finish finish) {
    if (tiles.constant() != 0)
      b.launch(lowering.kernelName(job), warps(), tiles, [&] {
        reduceTrips(b.blockId(), b.i32(0), trips.i32(), finish);
      });
  }

  void combinePieces(const Buffer &partial, Finish finish) {
    auto order = llvm::to_vector(llvm::reverse(llvm::seq(partial.rank())));
    auto load = [&](Coords slot, Expr mask) {
      return loadElements(b, partial, slot, mask);
    };
    ReduceKernel(lowering, keys, partial.sizes, order, order.front(), load)
        .launchWhole("reduce_pieces", [&](Coords slot, Expr mask, Expr total) {
          Exprs loops(sizes.size());
          for (auto [loop, coord] : llvm::zip(llvm::reverse(kept), slot))
            loops[loop] = coord;
          finish(loops, mask, total);
        });
  }

  /// Sets the coordinates along `loops` of tile number `index`, and returns
  /// where they are in range.
  Expr place(const Layout &in, Expr index, ArrayRef<unsigned> loops,
             Exprs &coords) const {
    Expr mask = b.broadcast(b.i1(true), in);
    for (unsigned loop : loops) {
      // With an empty loop, this code is never reached.
      Expr count = max(counts[loop].i32(), 1);
      Expr here = loop == loops.back() ? index : index % count;
      coords[loop] = b.iota(in, loop) + here * extent[loop];
      if (sizes[loop].constant().value_or(1) % extent[loop] != 0)
        mask = mask & (coords[loop] < sizes[loop].i32());
      index = index / count;
    }
    return mask;
  }

  /// Gives each thread the elements that differ in bit `top` of a loop, and in
  /// as many lower ones as it has room for.
  Expr gatherFrom(Expr total, unsigned loop, int64_t top) const {
    constexpr size_t kMostBits = 5;
    Layout gathered = total.layout();
    for (int64_t bit = top; bit > 0; bit /= 2)
      for (Coord &basis : llvm::concat<Coord>(gathered.lanes, gathered.warps))
        if (basis[loop] == bit &&
            (bit == top || gathered.registers.size() < kMostBits))
          gathered.registers.push_back(
              std::exchange(basis, Coord(layout.rank(), 0)));
    return b.convert(total, gathered);
  }

  /// `lowp_tile.reduce` takes no i64, so each thread gets all that it combines.
  Expr reduceLongKeys(Expr total) const {
    for (unsigned loop : reduced)
      for (int64_t half = extent[loop] / 2; half > 0; half /= 2) {
        if (!total.layout().registerOf(tile::along(layout.rank(), loop, half)))
          total = gatherFrom(total, loop, half);
        total = keys.combine(b.slice(total, loop, 0, half),
                             b.slice(total, loop, half, half));
      }
    return total;
  }

  void reduceTrips(Expr tile, Expr begin, Expr end, Finish finish) const {
    Exprs coords(sizes.size());
    Expr inResult = place(layout, tile, kept, coords);
    auto addTrip = [&](Expr trip, Expr before) {
      Expr inReduction = place(layout, trip, reduced, coords);
      Expr next = keysAt(coords, inResult & inReduction);
      return keys.combine(before, select(inReduction, next, keys.neutral()));
    };
    Expr total = b.broadcast(keys.neutral(), layout);
    total = foldTrips(trips, begin, end, total, addTrip);
    if (keys.type().isInteger(64))
      total = reduceLongKeys(total);
    for (unsigned loop : reduced)
      total = b.reduce(keys.combiner(), total, loop);
    coords.assign(sizes.size(), Expr());
    Expr mask = place(total.layout(), tile, kept, coords);
    finish(coords, mask, total);
  }

  FunctionLowering &lowering;
  Builder &b;
  const ReductionKeys &keys;
  ArrayRef<Expr> sizes;
  Keys keysAt;
  Layout layout;
  Coord extent;
  /// Innermost first.
  SmallVector<unsigned> kept, reduced;
  /// Host values: the tiles along each loop, of the result, and of one element.
  Exprs counts;
  Expr tiles, trips;
};
} // namespace

/// The loops, innermost first in the operand that has most axes.
static SmallVector<unsigned> loopsInMemoryOrder(linalg::GenericOp op) {
  SmallVector<AffineMap> maps = op.getIndexingMapsArray();
  auto *largest = llvm::max_element(maps, [](AffineMap lhs, AffineMap rhs) {
    return lhs.getNumResults() < rhs.getNumResults();
  });
  std::iter_swap(maps.begin(), largest);
  SetVector<unsigned, SmallVector<unsigned>> order;
  for (AffineMap map : maps)
    for (AffineExpr expr : llvm::reverse(map.getResults()))
      if (auto loop = dyn_cast<AffineDimExpr>(expr))
        order.insert(loop.getPosition());
  return order.takeVector();
}

LogicalResult checkReduction(linalg::GenericOp op) {
  StringRef obstacle;
  if (!plan::Reduction::match(op, &obstacle))
    return refuse(op.getLoc(), "this reduction has no kernel: " + obstacle,
                  "give each result an op of its own that ends in an arith "
                  "addition, maximum or minimum");
  Type element = getElementTypeOrSelf(op->getResult(0));
  if (isHeldAsBits(element) || element.isInteger(4))
    return refuse(op.getLoc(),
                  llvm::formatv("this reduction accumulates in {0}", element),
                  "extend its terms to f32 or i32");
  if (FailureOr<linalg::ContractionDimensions> loops =
          linalg::inferContractionDims(op);
      linalg::isaContractionOpInterface(op) && succeeded(loops) &&
      !loops->m.empty() && !loops->n.empty())
    emitRemark(op.getLoc()) << "this matrix product runs as a plain reduction, "
                               "which is slow; write it as lowp.einsum";
  return checkBody(op.getRegion());
}

bool isOnlyConstantInit(Value value) {
  return llvm::all_of(value.getUses(), [](OpOperand &use) {
    auto op = dyn_cast<linalg::GenericOp>(use.getOwner());
    std::optional<plan::Reduction> reduction =
        op && op.isDpsInit(&use) ? plan::Reduction::match(op) : std::nullopt;
    return reduction && reduction->init;
  });
}

Expr constantInit(Builder &b, const plan::Reduction &reduction) {
  return reduction.init ? b(arith::ConstantOp::create(b, reduction.init))
                        : Expr();
}

void emitReduction(const GenericCall &call, const Buffer &target) {
  linalg::GenericOp op = call.op;
  Builder &b = call.lowering.run();
  // NOLINTNEXTLINE(bugprone-unchecked-optional-access): it has been checked.
  plan::Reduction reduction = *plan::Reduction::match(op);
  ReductionKeys keys(b, reduction.combiner, target.element);
  auto keysAt = [&](Coords loops, Expr mask) {
    return keys.keyOf(call.emitAt(loops, mask, reduction.term));
  };
  ReduceKernel(call.lowering, keys, call.loops, loopsInMemoryOrder(op),
               reduction.loops, keysAt)
      .launch([&](Coords loops, Expr mask, Expr total) {
        Exprs coords = applyMap(op.getIndexingMapsArray().back(), loops);
        Expr init = constantInit(b, reduction);
        if (!init)
          init = loadValues(b, call.operands.back(), coords, mask);
        storeElements(b, target, coords, mask, keys.finish(init, total));
      });
}

} // namespace lowp
