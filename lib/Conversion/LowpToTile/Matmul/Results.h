//===- Results.h - What a matmul's kernel writes ----------------*- C++ -*-===//

#ifndef LOWP_CONVERSION_LOWPTOTILE_MATMUL_RESULTS_H
#define LOWP_CONVERSION_LOWPTOTILE_MATMUL_RESULTS_H

#include "../Function/FusedResults.h"
#include "Operand.h"

namespace lowp::matmul {

struct Results : FusedResults {
  Results(plan::MatmulOp op, FunctionLowering &lowering, const Exprs &sizes)
      : FusedResults(op, lowering, sizes),
        batches(lowering.run(), y, op.getOutBatch()),
        ms(lowering.run(), y, op.getOutM()),
        ns(lowering.run(), y, op.getOutN()) {}

  Axes batches, ms, ns;
};

/// Inside a kernel: turns the finished sums [1, n, m] of each weight into the
/// results, and stores them.
void emitEpilogue(plan::MatmulOp op, FunctionLowering &lowering,
                  const Results &results, plan::ScheduleAttr schedule,
                  llvm::ArrayRef<Expr> sums, const TilePlace &place);

/// A tall tile is finished a few rows of x at a time, or their addresses and
/// loads would not fit in the registers beside it. This many.
int64_t rowsAtOnce(const Layout &sums);

/// How many of a thread's first registers are neighbours along `axis`, up to 4.
int64_t neighboursAlong(const Layout &layout, unsigned axis);

} // namespace lowp::matmul

#endif // LOWP_CONVERSION_LOWPTOTILE_MATMUL_RESULTS_H
