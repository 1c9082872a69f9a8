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
// A trip past the end commits an empty group, so that the count holds. Where a
// copy would start, a staged tile only loads. It is finished and written at the
// end of that trip, by when the loads have landed.
//
// AMD's targets have no such copies, so there every fetch is staged. LLVM would
// move a write at the end of a trip up to its load, so the loop carries what it
// has loaded, and writes it after the next barrier.
//
//===----------------------------------------------------------------------===//

#include "Slices.h"

#include "lowp/Dialect/Tile/IR/Builder.h"
#include "lowp/Dialect/Tile/Transforms/Passes.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/Dialect/UB/IR/UBOps.h"
#include "mlir/IR/IRMapping.h"

using namespace mlir;

namespace lowp::tile {

#define GEN_PASS_DEF_PIPELINEFETCHESPASS
#include "lowp/Dialect/Tile/Transforms/Passes.h.inc"

namespace {

/// The ring of a loop's fetches, whichever way its slots are filled.
class PipelinedLoop {
public:
  PipelinedLoop(scf::ForOp loop, int64_t stages)
      : loop(loop), stages(stages), b(loop.getLoc(), OpBuilder(loop)) {
    for (Operation &op : *loop.getBody()) {
      if (!isa<FetchOp, StageOp>(op))
        continue;
      fetches.emplace_back(&op, slotBytes);
      slotBytes += llvm::alignTo(fetchedType(&op).getBytes(), kSharedAlignment);
    }
  }
  virtual ~PipelinedLoop() = default;

  LogicalResult run() {
    if (failed(analyze()))
      return failure();
    if (fetches.empty())
      return success();
    ring = b.allocBytes(stages * slotBytes);
    begin = b(loop.getLowerBound());
    step = b(loop.getStep());
    rewrite();
    for (auto [fetch, offset] : fetches)
      eraseWithSources(fetch);
    return success();
  }

protected:
  struct Trip {
    IRMapping values;
    Value exists;
  };

  virtual void rewrite() = 0;

  /// `loaded` is what `kept` is in that trip, if it is known.
  Trip tripOf(Expr index, ArrayRef<Expr> loaded = {}) {
    Trip trip{{}, index < b(loop.getUpperBound())};
    trip.values.map(loop.getInductionVar(), Value(index));
    for (auto [value, copy] : llvm::zip(kept, loaded))
      trip.values.map(value, Value(copy));
    return trip;
  }

  /// Before the loop: calls `fill` for all slots but one. It is rolled up,
  /// since unrolling it only lengthens the compile.
  void fillAhead(function_ref<Trip(Expr)> load,
                 function_ref<void(Trip &, Expr)> fill) {
    b.loop(b.i32(0), b.i32(stages - 1), {}, [&](Expr stage, const Exprs &) {
      Trip trip = load(begin + step * stage.to(step.type()));
      fill(trip, stage * slotBytes);
      return Exprs();
    });
  }

  Exprs firstSlots() { return {b.i32(0), b.i32((stages - 1) * slotBytes)}; }

  /// Makes the loop carry `initial`, which starts with the byte offsets of the
  /// slots that it reads and fills, and moves to the start of its body.
  Exprs carry(ArrayRef<Expr> initial, bool swapsSlots) {
    IRRewriter rewriter(b);
    auto advanceSlots = [&](OpBuilder &at, Location,
                            ArrayRef<BlockArgument> slots) {
      b.restoreInsertionPoint(at.saveInsertionPoint());
      Expr next = b(slots[0]) + slotBytes;
      SmallVector<Value> yielded = {
          swapsSlots ? b(slots[1])
                     : select(equal(next, stages * slotBytes), b.i32(0), next),
          slots[0]};
      llvm::append_range(yielded, slots.drop_front(2));
      return yielded;
    };
    loop = cast<scf::ForOp>(*loop.replaceWithAdditionalYields(
        rewriter, llvm::to_vector_of<Value>(initial),
        /*replaceInitOperandUsesInLoop=*/false, advanceSlots));
    b.setInsertionPointToStart(loop.getBody());
    return b(ValueRange(loop.getRegionIterArgs().take_back(initial.size())));
  }

  Expr indexAhead() { return b(loop.getInductionVar()) + step * (stages - 1); }

  void readFrom(Expr slot) {
    for (auto [fetch, offset] : fetches)
      fetch->getResult(0).replaceAllUsesWith(
          b.view(ring, slot + offset, fetchedType(fetch)));
  }

  void writeStaged(Trip &trip, Expr slot) {
    for (Operation *op : late)
      b.clone(*op, trip.values);
    for (auto [op, offset] : fetches)
      if (auto stage = dyn_cast<StageOp>(op))
        WriteOp::create(b, trip.values.lookupOrDefault(stage.getValue()),
                        b.view(ring, slot + offset, stage.getType()));
  }

  scf::ForOp loop;
  int64_t stages;
  Builder b;
  /// Each fetch or stage, and its byte offset in a slot.
  SmallVector<std::pair<Operation *, int64_t>> fetches;
  int64_t slotBytes = 0;
  /// The ops that compute their operands, in order.
  SmallVector<Operation *> early, late;
  /// What the early ops give to the others.
  SmallVector<Value> kept;
  Expr ring, begin, step;

private:
  /// Finds the ops of the body that the fetches' operands come from.
  LogicalResult analyze() {
    FailureOr<Slice> slice =
        Slice::of(llvm::to_vector(llvm::make_first_range(fetches)), loop, true);
    if (failed(slice))
      return failure();
    // What a load or a copy needs comes early, and all else can wait.
    DenseSet<Operation *> isEarly;
    for (Operation &op : llvm::reverse(*loop.getBody())) {
      bool inSlice = slice->ops.contains(&op);
      bool needed = isEarly.contains(&op) ||
                    (inSlice && (isa<LoadOp>(op) || op.getNumRegions() != 0));
      if (inSlice)
        (needed ? early : late).push_back(&op);
      if (needed || isa<FetchOp>(op))
        op.walk([&](Operation *inner) {
          for (Value operand : inner->getOperands())
            isEarly.insert(operand.getDefiningOp());
        });
    }
    std::ranges::reverse(early);
    std::ranges::reverse(late);
    DenseSet<Operation *> isLate(llvm::from_range, late);
    isLate.insert_range(llvm::make_first_range(fetches));
    for (Operation *op : early)
      for (Value result : op->getResults())
        if (llvm::any_of(result.getUsers(), [&](Operation *user) {
              return isLate.contains(user);
            }))
          kept.push_back(result);
    return success();
  }
};

/// With asynchronous copies.
class CopyingLoop final : public PipelinedLoop {
public:
  using PipelinedLoop::PipelinedLoop;

private:
  void rewrite() override {
    // All copies are under way before a staged tile waits for its loads.
    auto load = [&](Expr index) { return loadTrip(index); };
    fillAhead(load, [&](Trip &trip, Expr slot) { startCopies(trip, slot); });
    if (llvm::any_of(llvm::make_first_range(fetches), llvm::IsaPred<StageOp>))
      fillAhead(load, [&](Trip &trip, Expr slot) { writeStaged(trip, slot); });

    Exprs slots = carry(firstSlots(), /*swapsSlots=*/false);
    WaitOp::create(b, stages - 2);
    BarrierOp::create(b, /*shared_only=*/false);
    Trip ahead = loadTrip(indexAhead());
    startCopies(ahead, slots[1]);
    readFrom(slots[0]);
    b.setInsertionPoint(loop.getBody()->getTerminator());
    writeStaged(ahead, slots[1]);
  }

  Trip loadTrip(Expr index) {
    Trip trip = tripOf(index);
    for (Operation *op : early)
      if (auto load = dyn_cast<LoadOp>(b.clone(*op, trip.values)))
        maskLoad(load, trip.exists);
    return trip;
  }

  /// Starts the copies of a trip, if there is one, as one group.
  void startCopies(Trip &trip, Expr slot) {
    for (auto [op, offset] : fetches)
      if (auto fetch = dyn_cast<FetchOp>(op))
        CopyAsyncOp::create(b, trip.values.lookupOrDefault(fetch.getBase()),
                            trip.values.lookupOrDefault(fetch.getOffsets()),
                            trip.values.lookupOrDefault(Value(fetch.getMask())),
                            b.view(ring, slot + offset, fetch.getType()),
                            trip.exists, fetch.getBytes());
    CommitOp::create(b);
  }

  /// Keeps a load from running past the last trip.
  void maskLoad(LoadOp load, Value exists) {
    OpBuilder::InsertionGuard guard(b);
    b.setInsertionPoint(load);
    Expr mask = b.broadcast(b(exists), layoutOf(load.getOffsets()));
    load.getMaskMutable().assign(load.getMask() ? mask & b(load.getMask())
                                                : mask);
  }
};

/// Through registers, which carry a trip from its loads to the next barrier.
class CarryingLoop final : public PipelinedLoop {
public:
  using PipelinedLoop::PipelinedLoop;

private:
  void rewrite() override {
    fillAhead([&](Expr index) { return tripOf(index, loadInBranch(index)); },
              [&](Trip &trip, Expr slot) { writeStaged(trip, slot); });

    Exprs initial = firstSlots();
    initial.append(loadInBranch(begin + step * (stages - 1)));
    Exprs carried = carry(initial, /*swapsSlots=*/stages == 2);
    BarrierOp::create(b, /*shared_only=*/true);
    Expr index = indexAhead();
    Trip ahead = tripOf(index, ArrayRef(carried).drop_front(2));
    writeStaged(ahead, carried[1]);
    Operation *yield = loop.getBody()->getTerminator();
    yield->setOperands(yield->getNumOperands() - kept.size(), kept.size(),
                       llvm::to_vector_of<Value>(loadInBranch(index + step)));
    readFrom(carried[0]);
  }

  /// A branch costs less than a mask on each load, and keeps the loads from
  /// sinking to their uses. Past the last trip, what is written is never read.
  Exprs loadInBranch(Expr index) {
    Trip trip = tripOf(index);
    return b.choose(
        b(trip.exists),
        [&] {
          for (Operation *op : early)
            b.clone(*op, trip.values);
          return llvm::map_to_vector(
              kept, [&](Value value) { return b(trip.values.lookup(value)); });
        },
        [&] {
          return llvm::map_to_vector(kept, [&](Value value) {
            return b(ub::PoisonOp::create(b, value.getType()));
          });
        });
  }
};

} // namespace

static void fetchThroughRegisters(FetchOp op) {
  Builder b(op.getLoc(), OpBuilder(op));
  Type element = op.getType().getElementType();
  Expr loaded = b.load(b(op.getBase()), b(op.getOffsets()), b(op.getMask()),
                       element, 8 * op.getBytes() / elementBits(element));
  Value(loaded).getDefiningOp<LoadOp>().setByOwners(true);
  op.replaceAllUsesWith(
      StageOp::create(b, op.getType(), Value(loaded)).getResult());
  op.erase();
}

static void fetchAndWait(Operation *op) {
  if (!isa<FetchOp, StageOp>(op))
    return;
  Builder b(op->getLoc(), OpBuilder(op));
  Value buffer = AllocOp::create(b, fetchedType(op), IntegerAttr());
  if (auto fetch = dyn_cast<FetchOp>(op)) {
    CopyAsyncOp::create(b, fetch.getBase(), fetch.getOffsets(), fetch.getMask(),
                        buffer, b.i1(true), fetch.getBytes());
    CommitOp::create(b);
    WaitOp::create(b, 0);
  } else {
    WriteOp::create(b, cast<StageOp>(op).getValue(), buffer);
  }
  BarrierOp::create(b);
  op->getResult(0).replaceAllUsesWith(buffer);
  op->erase();
}

namespace {
struct PipelineFetches : impl::PipelineFetchesPassBase<PipelineFetches> {
  void runOnOperation() override {
    const TargetInfo *target = enclosingTarget(getOperation());
    bool hasCopies = !target || !target->isAmd();
    if (!hasCopies)
      getOperation().walk(fetchThroughRegisters);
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
      int64_t depth = stages.getValue().getSExtValue();
      if (failed(hasCopies ? CopyingLoop(loop, depth).run()
                           : CarryingLoop(loop, depth).run()))
        return signalPassFailure();
    }
    getOperation().walk(fetchAndWait);
  }
};
} // namespace

} // namespace lowp::tile
