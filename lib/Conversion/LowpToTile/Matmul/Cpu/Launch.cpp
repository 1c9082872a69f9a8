//===- Launch.cpp - The kernels of a matmul on a CPU ----------------------===//
//
// A block takes one tile of the result over all of k, so no sum is split and
// the number of threads changes no bit.
//
//===----------------------------------------------------------------------===//

#include "../Matmul.h"
#include "Sums.h"

using namespace mlir;

namespace lowp::matmul {

static Panels packOnce(const plan::WeightSource &source,
                       FunctionLowering &lowering) {
  Value w = source.value;
  std::string tag = describeWeight(w, source.batch, source.n, source.k) +
                    ", as panels v1 of " +
                    std::to_string(lowering.target().cpu->lanes) + " lanes";
  return packInPrepare(w, lowering, [&](Builder &b, const Buffers &parts) {
    return Panels(b, source, parts, [&](Expr bytes) {
      return b(host::PreparedOp::create(b, Value(bytes), tag));
    });
  });
}

static Panels packInRun(const plan::WeightSource &source,
                        FunctionLowering &lowering) {
  Builder &b = lowering.run();
  Panels panels(b, source, lowering.buffers(source.value), [&](Expr bytes) {
    return b(host::WorkspaceOp::create(b, Value(bytes)));
  });
  panels.pack(lowering.kernelName("pack"));
  return panels;
}

/// A row at a time, so that a short tile costs only its own.
static void finishRows(plan::MatmulOp op, FunctionLowering &lowering,
                       const Results &results, const Activations &x,
                       ArrayRef<Panels> weights, ArrayRef<Expr> sums,
                       TilePlace place) {
  Builder &b = lowering.run();
  plan::ScheduleAttr schedule = plan::getSchedules(op).front();
  Mnk size = schedule.getTileSize();
  Expr column =
      b.iota(Layout::blocked({1, size.n, 1}, 1, size.n / tile::kWarpSize), 1);
  Exprs globals;
  for (const Panels &w : weights)
    if (hasLateGlobal(x, w))
      globals.push_back(
          b.load(w.globalsOf(w.panelOf(place.wBatch, place.n)), column,
                 (place.n + column < results.ns.total.i32()) & place.hasTerms,
                 b.getF32Type()));
  Expr first = place.m;
  b.stride(b.i32(0), min(place.mEnd - first, size.m), b.i32(1), [&](Expr row) {
    Exprs totals;
    for (auto [index, own] : llvm::enumerate(sums)) {
      totals.push_back(
          b.load(own, column + row * size.n, Expr(), op.getSumType()));
      if (!globals.empty())
        totals.back() = totals.back() * globals[index];
    }
    place.m = first + row;
    emitEpilogue(op, lowering, results, schedule, totals, place);
  });
}

void launchOnCpu(plan::MatmulOp op, FunctionLowering &lowering,
                 const Buffers &xParts, const Results &results) {
  Builder &b = lowering.run();
  // The panels refer to these.
  SmallVector<plan::WeightSource, 2> sources;
  for (unsigned index : llvm::seq(op.getNumSums()))
    sources.emplace_back(op, index);
  SmallVector<Panels, 2> weights;
  for (const plan::WeightSource &source : sources)
    weights.push_back(
        (plan::isPacked(op) ? packOnce : packInRun)(source, lowering));
  if (!plan::isPacked(op) && !op.getW().getDefiningOp<QuantizeOp>() &&
      weights[0].format.code.getIntOrFloatBitWidth() <= 8)
    emitRemark(op.getLoc())
        << "the weights are packed on every call; if they do not change, pass "
           "them as an argument marked {lowp.weight}";

  Expr m = results.ms.total;
  std::optional<Groups> groups;
  if (op.getGroups())
    groups.emplace(op, lowering, m, weights[0].codes.batches.total,
                   Axes(b, xParts.front(), op.getXM()).total);
  require(m < int64_t{1} << 31, "the einsum has 2^31 rows or more; split it");
  Activations x(op, lowering, xParts, weights[0], groups ? &*groups : nullptr,
                m);

  plan::ScheduleAttr schedule = plan::getSchedules(op).front();
  Mnk size = schedule.getTileSize();
  Expr mTiles = groups ? groups->mostTiles(b.i64(size.m)) : ceilDiv(m, size.m);
  Expr nTiles = ceilDiv(results.ns.total, size.n);
  Expr tiles = select(m > 0, min(mTiles * nTiles, int64_t{1} << 31), b.i64(0));
  if (!groups)
    tiles = tiles * results.batches.total;
  Expr hasTerms = x.codes.k() > 0;
  auto emitTile = [&](const TilePlace &place, Expr typicalM) {
    Exprs sums = llvm::map_to_vector(weights, [&](const Panels &w) {
      return emitCpuSums(op, x, w, place, typicalM);
    });
    finishRows(op, lowering, results, x, weights, sums, place);
  };
  std::string name =
      llvm::formatv("matmul_{0}x{1}x{2}", size.m, size.n, size.k);
  // Neighbouring blocks take the same weights.
  func::FuncOp kernel = b.launch(lowering.kernelName(name), 1, tiles, [&] {
    Expr down = max(mTiles, 1).i32(), across = max(nTiles, 1).i32();
    Expr row = b.blockId() % down, rest = b.blockId() / down;
    Expr batch = rest / across, n = rest % across * size.n;
    if (!groups)
      return emitTile({batch, row * size.m, n, m.i32(),
                       findWeightBatch(op, lowering, batch), hasTerms},
                      m);
    b.when(row < groups->countTiles(), [&] {
      TilePlace place = groups->placeOf(row);
      place.n = n;
      place.hasTerms = place.hasTerms & hasTerms;
      emitTile(place, place.mEnd - place.m);
    });
  });
  kernel->setAttr(plan::kScheduleAttrName, schedule);
}

} // namespace lowp::matmul
