//===- ScaledLoop.cpp - The loop of block-scaled instructions -------------===//
//
// The tensor cores take codes and scales as they are stored, so the loop has no
// other arithmetic. Only the global scales are left for the finished sums.
//
//===----------------------------------------------------------------------===//

#include "Matmul.h"

#include "../Common/Floats.h"
#include "mlir/Dialect/Math/IR/Math.h"

#include <cfloat>

using namespace mlir;

namespace lowp::matmul {

namespace {
/// x or a weight, for one tile.
struct ScaledSide {
  const Weights &source;
  Rows rows;
  Expr mayBeNegative;
  std::function<Expr(Expr)> fetchCodes, fetchScales;
};

/// One step of a side: buffers, or else tiles.
struct ScaledStep {
  Expr codes, scales;
};

class ScaledLoop {
public:
  explicit ScaledLoop(const Work &work)
      : work(work), b(work.call.lowering.run()), tiling(work.schedule),
        xIsA(work.schedule.takesXAsA()) {
    addSide(work.call.x, work.place.xRows(tiling), !work.call.groups);
    for (const Weights *weights : work.call.weights)
      addSide(*weights, weights->rowsFor(tiling, work.place),
              /*startsChunk=*/true);
  }

  Exprs emit() {
    Expr zeros = b.integer(tileType(tiling.sums, b.getF32Type()), 0);
    Exprs sums = b.loop(
        work.begin, work.end, Exprs(sides.size() - 1, zeros),
        [&](Expr step, Exprs carried) {
          SmallVector<ScaledStep, 3> steps = fetch(step);
          for (auto [sum, w] :
               llvm::zip_equal(carried, llvm::drop_begin(steps)))
            sum =
                xIsA ? multiply(steps[0], w, sum) : multiply(w, steps[0], sum);
          return carried;
        },
        work.schedule.getStages());
    for (auto [sum, w] : llvm::zip_equal(sums, llvm::drop_begin(sides)))
      sum = applyGlobals(xIsA ? b.transpose(sum) : sum, w);
    return sums;
  }

private:
  void addSide(const Weights &source, const Rows &rows, bool startsChunk) {
    const BlockScales &scales = work.call.scales[sides.size()];
    sides.push_back({source, rows, scales.mayBeNegative(),
                     source.codes.fetcher(tiling, rows, tiling.w),
                     scales.fetcher(tiling, rows, startsChunk)});
  }

  SmallVector<ScaledStep, 3> fetch(Expr step) {
    SmallVector<ScaledStep, 3> steps;
    for (const ScaledSide &side : sides)
      steps.push_back({side.fetchCodes(step), side.fetchScales(step)});
    for (auto [side, buffers] : llvm::zip_equal(sides, steps))
      b.when(side.mayBeNegative, [&] {
        tile::FoldSignsOp::create(b, buffers.codes, buffers.scales);
      });
    if (!tiling.instruction.byGroup())
      for (auto [index, side, buffers] : llvm::enumerate(sides, steps))
        buffers = read(side, buffers, /*isA=*/index != 0);
    return steps;
  }

  ScaledStep read(const ScaledSide &side, const ScaledStep &buffers, bool isA) {
    const Layout &layout = isA ? tiling.w : tiling.x;
    Expr codes = b.read(buffers.codes, layout, {0, 0, 0});
    Value(codes).getDefiningOp<tile::ReadOp>().setPackedBits(
        side.source.codes.spreadBits);
    int64_t count = tiling.depth / tiling.instruction.scaleBlock;
    return {codes, b.read(buffers.scales,
                          tile::scalesBeside(layout, isA, count), {0, 0, 0})};
  }

  Expr multiply(const ScaledStep &lhs, const ScaledStep &rhs, Expr sum) {
    StringRef name = tiling.instruction.name;
    SmallVector<Value, 2> scales = {lhs.scales, rhs.scales};
    if (!tiling.instruction.byGroup())
      return b.mma(name, lhs.codes, rhs.codes, sum, scales);
    return b.groupMma(name, lhs.codes, {0, 0, 0}, rhs.codes, {0, 0, 0},
                      tiling.depth, sum.type(), sum, scales);
  }

  /// Of a side whose rows lie along `axis` of the sums; 1 if it has none.
  Expr loadGlobal(const ScaledSide &side, const Layout &sums, unsigned axis) {
    Layout layout = sums.resized(3 - axis, 1);
    if (!side.source.hasGlobalForEachRow())
      layout = layout.resized(axis, 1);
    if (!side.source.getFormat().global)
      return b.real(tileType(sums, b.getF32Type()), 1);
    auto [row, exists] = side.rows.at(b.iota(layout, axis));
    return b.broadcast(side.source.gatherGlobal(side.rows.batch, row,
                                                exists & work.place.hasTerms),
                       sums);
  }

  /// The two meet first, unless their product would lose bits.
  Expr applyGlobals(Expr sums, const ScaledSide &w) {
    if (!sides[0].source.getFormat().global && !w.source.getFormat().global)
      return sums;
    Expr ofX = loadGlobal(sides[0], sums.layout(), 2),
         ofW = loadGlobal(w, sums.layout(), 1);
    Expr both = ofX * ofW;
    Expr isTiny =
        b(math::AbsFOp::create(b, Value(both))) < realLike(both, FLT_MIN);
    return sums * select(isTiny, ofX, both) *
           select(isTiny, ofW, realLike(both, 1));
  }

  const Work &work;
  Builder &b;
  Tiling tiling;
  bool xIsA;
  SmallVector<ScaledSide, 3> sides;
};
} // namespace

Exprs emitScaledLoop(const Work &work) { return ScaledLoop(work).emit(); }

} // namespace lowp::matmul
