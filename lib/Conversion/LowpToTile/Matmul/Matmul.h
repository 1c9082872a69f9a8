//===- Matmul.h - What a matmul's kernels are made from ---------*- C++ -*-===//

#ifndef LOWP_CONVERSION_LOWPTOTILE_MATMUL_MATMUL_H
#define LOWP_CONVERSION_LOWPTOTILE_MATMUL_MATMUL_H

#include "../Weights/WeightViews.h"
#include "BlockScales.h"
#include "Groups.h"
#include "Results.h"
#include "Weights.h"

namespace lowp::matmul {

/// One call of a matmul, as host values.
struct Call {
  plan::MatmulOp op;
  FunctionLowering &lowering;
  /// x is read in place, as weights can be.
  const Weights &x;
  /// Two in a gated product.
  llvm::ArrayRef<const Weights *> weights;
  const Results &results;
  /// Null unless the matmul is grouped.
  const Groups *groups;
  /// M as an i32 that is never a constant: the main loop needs its branches.
  Expr m;
  /// For block-scaled instructions: those of x, and then of each weight.
  llvm::ArrayRef<BlockScales> scales;
};

/// Packs a weight in `prepare` and restores it in `unprepare`. `packedIn` takes
/// a region's builder and the weight's parts there, and this returns what it
/// gives for the calls.
auto packInPrepare(mlir::Value w, FunctionLowering &lowering, auto packedIn) {
  mlir::Value argument = plan::findWeight(w)->root;
  Builder &prepare = lowering.prepare(), &unprepare = lowering.unprepare();
  packedIn(prepare, viewWeight(prepare, w, lowering.prepareBuffers(argument)))
      .pack(lowering.kernelName("pack"));
  auto packed = packedIn(
      unprepare, viewWeight(unprepare, w, lowering.unprepareBuffers(argument)));
  // The caller keeps a weight of which only a view is packed, and what a
  // derived one comes from.
  if (mlir::isa<mlir::BlockArgument>(w))
    packed.unpack(lowering.kernelName("unpack"));
  return packedIn(lowering.run(), lowering.buffers(w));
}

/// Inside a kernel: the batch of the stored weights that the result's reads.
Expr findWeightBatch(plan::MatmulOp op, FunctionLowering &lowering, Expr batch);

/// Which tile a main loop is for, and its steps [begin, end) along k.
struct Work {
  const Call &call;
  plan::ScheduleAttr schedule;
  const TilePlace &place;
  Expr begin, end;
};

/// Inside a kernel: the sums [warps along k, n, m] for each weight. A thread's
/// first registers are neighbours along n, or else along m.
Exprs emitWeightLoop(const Work &work);
Exprs emitPairLoop(const Work &work);
Exprs emitGroupLoop(const Work &work);
Exprs emitScaledLoop(const Work &work);

/// Launches the kernel of one schedule, which serves no M above `maxM` unless
/// that is 0.
void launchMatmul(const Call &call, plan::ScheduleAttr schedule, int64_t maxM);

/// Launches the kernels of a matmul that has a CPU's schedule.
void launchOnCpu(plan::MatmulOp op, FunctionLowering &lowering,
                 const Buffers &x, const Results &results);

} // namespace lowp::matmul

#endif // LOWP_CONVERSION_LOWPTOTILE_MATMUL_MATMUL_H
