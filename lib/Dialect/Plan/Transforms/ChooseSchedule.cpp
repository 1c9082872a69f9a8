//===- ChooseSchedule.cpp - Writes a schedule on each matmul --------------===//

#include "Scheduler.h"
#include "Tuned.h"

#include "lowp/Dialect/Plan/IR/CpuSchedule.h"
#include "lowp/Dialect/Plan/IR/PairFormat.h"
#include "lowp/Dialect/Plan/IR/ScaledFormat.h"
#include "lowp/Dialect/Plan/Transforms/Passes.h"
#include "lowp/Dialect/Plan/Transforms/Tuning.h"

#include "llvm/ADT/StringSet.h"

using namespace mlir;

namespace lowp::plan {

#define GEN_PASS_DEF_SCHEDULEPASS
#include "lowp/Dialect/Plan/Transforms/Passes.h.inc"

/// Says where a product of narrow operands gets less than the target's best.
static void remarkOnPair(MatmulOp op, const TargetInfo &target,
                         ScheduleAttr schedule) {
  if (op.hasHalfX() || op.getAccumulate() == Accumulate::Exact ||
      schedule.isScaled())
    return;
  if (ScaledFormat scaled(op, target); !scaled.obstacle.empty())
    emitRemark(op.getLoc())
        << "this einsum applies its scales to partial sums, "
           "and not in the tensor cores, because "
        << scaled.obstacle;
  PairFormat format(op, target, schedule.isByGroup());
  bool widensX = PairFormat::decodes(format.x),
       widensW = PairFormat::decodes(format.w);
  if (widensX || widensW)
    emitRemark(op.getLoc())
        << target.name << " has no tensor-core instruction for "
        << format.x.code << " times " << format.w.code
        << (format.period == 16 ? " in blocks of 16" : "") << ", so "
        << (widensX && widensW ? "both are"
                               : (widensX ? "the first is" : "the second is"))
        << " widened exactly to " << (widensW ? format.w : format.x).compute
        << " in registers";
  std::string obstacle = PairFormat(op, target, true).obstacleToGroups();
  if (target.groupMacsPerClock != 0 && !obstacle.empty())
    emitRemark(op.getLoc())
        << "this einsum cannot use " << target.nameOfGroupMma()
        << ", which is faster than mma.sync: " << obstacle;
}

/// Says where a tall 16-bit x does not get the target's fastest instruction.
static void remarkOnHalves(MatmulOp op, const TargetInfo &target,
                           ScheduleAttr schedule) {
  constexpr int64_t kTall = 256;
  auto [rows, axes] = op.getRowSource();
  if (!op.hasHalfX() || target.groupMacsPerClock == 0 || schedule.isByGroup() ||
      staticProduct(rows, axes).value_or(kTall) < kTall)
    return;
  StringRef reason = "the layout or the format of its operands needs it";
  if (op.getBatchInvariant())
    reason = "batch_invariant needs one instruction for every M";
  else if (op.getSecondW())
    reason = "two weights leave too few registers";
  else if (Candidates(op, target).allowGroups())
    reason = "that is estimated to be faster for this shape and format";
  emitRemark(op.getLoc()) << "this einsum uses mma.sync and not "
                          << target.nameOfGroupMma()
                          << ", even for its largest M: " << reason;
}

static LogicalResult writeSchedules(MatmulOp op, const TargetInfo &target) {
  if (target.cpu)
    return scheduleForCpu(op, *target.cpu);
  if (failed(checkSuitsTensorCores(op)))
    return failure();
  Scheduler scheduler(op, target);
  FailureOr<Scheduler::Schedules> schedules = op->hasAttr(kScheduleAttrName)
                                                  ? scheduler.complete()
                                                  : scheduler.choose();
  if (succeeded(schedules))
    setSchedules(op, *schedules);
  return schedules;
}

static LogicalResult scheduleMatmul(MatmulOp op, const TargetInfo &target,
                                    TunedSchedules &tuned) {
  const bool isPinned = op->hasAttr(kScheduleAttrName);
  if (failed(writeSchedules(op, target)))
    return failure();
  const bool isTuned = !isPinned && tuned.apply(op);
  if (target.cpu)
    return success();
  ScheduleAttr tallest = getSchedules(op).back();
  remarkOnPair(op, target, tallest);
  if (!isPinned && !isTuned)
    remarkOnHalves(op, target, tallest);
  return success();
}

FailureOr<SmallVector<Choice>> listChoices(ModuleOp module,
                                           const TargetInfo &target) {
  SmallVector<Choice> choices;
  llvm::StringSet<> seen;
  const WalkResult result = module.walk([&](MatmulOp op) {
    if (op->hasAttr(kScheduleAttrName) ||
        !seen.insert(describeMatmul(op)).second)
      return WalkResult::advance();
    if (failed(writeSchedules(op, target)))
      return WalkResult::interrupt();
    for (ScheduleAttr chosen : getSchedules(op))
      choices.push_back(
          {describeMatmul(op), spell(chosen),
           llvm::map_to_vector<0>(listRivals(op, target, chosen), spell)});
    return WalkResult::advance();
  });
  if (result.wasInterrupted())
    return failure();
  return choices;
}

namespace {
struct ChooseSchedule : impl::SchedulePassBase<ChooseSchedule> {
  using SchedulePassBase::SchedulePassBase;

  void runOnOperation() override {
    const TargetInfo *info = lookupTarget(target);
    if (!info) {
      emitError(getOperation().getLoc()) << explainUnknownTarget(target);
      return signalPassFailure();
    }
    if (!tuning.empty())
      attachTuningFile(getOperation(), tuning);
    TunedSchedules tuned(getOperation(), *info);
    getOperation().walk([&](MatmulOp op) {
      if (failed(scheduleMatmul(op, *info, tuned)))
        signalPassFailure();
    });
  }
};
} // namespace

} // namespace lowp::plan
