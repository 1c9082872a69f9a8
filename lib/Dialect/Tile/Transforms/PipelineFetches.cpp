//===- PipelineFetches.cpp - Turns fetches into copies that run ahead -----===//
//
// With S stages, a loop over i becomes
//
//     start the copies of trips 0 to S - 2, one group each
//     for i:
//       wait until S - 2 groups are pending      trip i's copies have landed
//       barrier                                  and trip i - 1 has been read
//       start trip i + S - 1 into trip i - 1's slot
//       compute on trip i's slot
//
// A trip past the end commits an empty group, so that the count holds.
//
//===----------------------------------------------------------------------===//

#include "lowp/Dialect/Tile/IR/Builder.h"
#include "lowp/Dialect/Tile/Transforms/Passes.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/IRMapping.h"

using namespace mlir;

namespace lowp::tile {

#define GEN_PASS_DEF_PIPELINEFETCHESPASS
#include "lowp/Dialect/Tile/Transforms/Passes.h.inc"

namespace {

class PipelinedLoop {
public:
  PipelinedLoop(scf::ForOp loop, int64_t stages)
      : loop(loop), stages(stages), b(loop.getLoc(), OpBuilder(loop)) {
    for (FetchOp fetch : loop.getBody()->getOps<FetchOp>()) {
      fetches.emplace_back(fetch, slotBytes);
      slotBytes += llvm::alignTo(fetch.getType().getBytes(), kSharedAlignment);
    }
  }

  /// Finds the ops of the body that the fetches' addresses come from.
  LogicalResult analyze() {
    DenseSet<Operation *> addressing;
    SmallVector<Value> worklist;
    for (auto [fetch, offset] : fetches)
      llvm::append_range(worklist, fetch->getOperands());
    while (!worklist.empty()) {
      Value value = worklist.pop_back_val();
      if (loop.isDefinedOutsideOfLoop(value) || value == loop.getInductionVar())
        continue;
      Operation *op = value.getDefiningOp();
      auto load = dyn_cast_if_present<LoadOp>(op);
      if (!op || op->getNumRegions() != 0 ||
          !(isMemoryEffectFree(op) || (load && !load.getCoherent())))
        return emitError(value.getLoc())
               << "a pipelined fetch depends on this value, which is not known "
                  "before its trip; compute the address from the induction "
                  "variable, or drop "
               << kStagesAttr;
      if (addressing.insert(op).second)
        llvm::append_range(worklist, op->getOperands());
    }
    for (Operation &op : *loop.getBody())
      if (addressing.contains(&op))
        inOrder.push_back(&op);
    return success();
  }

  void rewrite() {
    if (fetches.empty())
      return;
    ring = b.allocBytes(stages * slotBytes);
    Expr begin = b(loop.getLowerBound()), step = b(loop.getStep());
    // Rolled up, since unrolling it only lengthens the compile.
    b.loop(b.i32(0), b.i32(stages - 1), {}, [&](Expr stage, const Exprs &) {
      startCopies(begin + step * stage.to(step.type()), stage * slotBytes);
      return Exprs();
    });

    // The loop carries the byte offsets of the slots that it reads and fills.
    Exprs initial = {b.i32(0), b.i32((stages - 1) * slotBytes)};
    IRRewriter rewriter(b);
    auto advanceSlots = [&](OpBuilder &at, Location,
                            ArrayRef<BlockArgument> slots) {
      b.restoreInsertionPoint(at.saveInsertionPoint());
      Expr next = b(slots[0]) + slotBytes;
      return SmallVector<Value>{
          select(equal(next, stages * slotBytes), b.i32(0), next), slots[0]};
    };
    loop = cast<scf::ForOp>(*loop.replaceWithAdditionalYields(
        rewriter, {initial[0], initial[1]},
        /*replaceInitOperandUsesInLoop=*/false, advanceSlots));
    Exprs slots = b(ValueRange(loop.getRegionIterArgs().take_back(2)));

    b.setInsertionPointToStart(loop.getBody());
    WaitOp::create(b, stages - 2);
    BarrierOp::create(b);
    startCopies(b(loop.getInductionVar()) + step * (stages - 1), slots[1]);
    for (auto [fetch, offset] : fetches)
      fetch.replaceAllUsesWith(
          Value(b.view(ring, slots[0] + offset, fetch.getType())));
    for (auto [fetch, offset] : fetches)
      fetch.erase();
  }

private:
  /// Starts the copies of trip `index`, if there is one, as one group.
  void startCopies(Expr index, Expr slot) {
    Value exists = index < b(loop.getUpperBound());
    IRMapping trip;
    trip.map(loop.getInductionVar(), Value(index));
    for (Operation *op : inOrder) {
      Operation *copy = b.clone(*op, trip);
      if (auto load = dyn_cast<LoadOp>(copy))
        maskLoad(load, exists);
    }
    for (auto [fetch, offset] : fetches) {
      Value target = b.view(ring, slot + offset, fetch.getType());
      CopyAsyncOp::create(b, trip.lookupOrDefault(fetch.getBase()),
                          trip.lookupOrDefault(fetch.getOffsets()),
                          trip.lookupOrDefault(Value(fetch.getMask())), target,
                          exists);
    }
    CommitOp::create(b);
  }

  /// Keeps a load of indices from running past the last trip.
  void maskLoad(LoadOp load, Value exists) {
    OpBuilder::InsertionGuard guard(b);
    b.setInsertionPoint(load);
    Expr mask = b.broadcast(b(exists), layoutOf(load.getOffsets()));
    load.getMaskMutable().assign(load.getMask() ? mask & b(load.getMask())
                                                : mask);
  }

  scf::ForOp loop;
  int64_t stages;
  Builder b;
  /// Each fetch, and its byte offset in a slot.
  SmallVector<std::pair<FetchOp, int64_t>> fetches;
  int64_t slotBytes = 0;
  /// The ops that compute their addresses.
  SmallVector<Operation *> inOrder;
  Expr ring;
};

} // namespace

static void copyAndWait(FetchOp fetch) {
  Builder b(fetch.getLoc(), OpBuilder(fetch));
  Value buffer = AllocOp::create(b, fetch.getType(), IntegerAttr());
  CopyAsyncOp::create(b, fetch.getBase(), fetch.getOffsets(), fetch.getMask(),
                      buffer, b.i1(true));
  CommitOp::create(b);
  WaitOp::create(b, 0);
  BarrierOp::create(b);
  fetch.replaceAllUsesWith(buffer);
  fetch.erase();
}

namespace {
struct PipelineFetches : impl::PipelineFetchesPassBase<PipelineFetches> {
  void runOnOperation() override {
    SmallVector<scf::ForOp> loops;
    getOperation().walk([&](scf::ForOp loop) { loops.push_back(loop); });
    for (scf::ForOp loop : loops) {
      auto stages = dyn_cast_if_present<IntegerAttr>(
          loop->removeDiscardableAttr(kStagesAttr));
      if (!stages || stages.getValue().ult(2))
        continue;
      if (!loop.getStep().getType().isInteger()) {
        loop.emitError("a pipelined loop counts in i32 or i64, not index");
        return signalPassFailure();
      }
      PipelinedLoop pipelined(loop, stages.getValue().getSExtValue());
      if (failed(pipelined.analyze()))
        return signalPassFailure();
      pipelined.rewrite();
    }
    getOperation().walk(copyAndWait);
  }
};
} // namespace

} // namespace lowp::tile
