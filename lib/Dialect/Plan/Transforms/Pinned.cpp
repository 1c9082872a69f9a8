//===- Pinned.cpp - Checks and completes a schedule of the user's ---------===//

#include "Candidates.h"

#include "lowp/Dialect/Plan/IR/PairFormat.h"
#include "lowp/Dialect/Plan/IR/WeightSource.h"
#include "lowp/Dialect/Tile/IR/TileDialect.h"

using namespace mlir;

namespace lowp::plan {

LogicalResult Candidates::checkOptions(ScheduleAttr schedule) const {
  Location loc = op->getLoc();
  Mnk tile = schedule.getTileSize(), warps = schedule.getWarpGrid();
  StringAttr ofGroups = warps.m > 1 ? withXAsA : withWAsA;
  if (!allowGroups())
    ofGroups = scaledWarps ? scaledWarps : ofLanes;
  if (StringAttr named = schedule.getInstruction();
      named != anyWarps && named != ofGroups) {
    InFlightDiagnostic error = emitError(loc);
    error << target.name << " has no instruction " << named
          << " for these operands; name " << anyWarps;
    if (ofGroups)
      error << " or " << ofGroups;
    return error << ", or leave 'instruction' out";
  }
  if (isPacked(op) && tile.n % (warps.n * kRecordRows) != 0)
    return emitError(loc) << "packed weights need " << kRecordRows
                          << " of the tile's n for each warp along n";
  if (op.getGrouping() == Grouping::ById && schedule.getCluster() > 1)
    return emitError(loc) << "rows that are gathered by id cannot be shared; "
                             "leave 'cluster' out";
  if (op.getGroups() && schedule.getSplit() > 1)
    return emitError(loc)
           << "a grouped einsum splits no sum; leave 'split' out";
  if (op.getBatchInvariant() &&
      (schedule.getSplit() > 1 || warps.k > 1 || tile.k < period ||
       schedule.hasProducers() != allHaveProducers()))
    return emitError(loc)
           << "with batch_invariant, a schedule has no 'split', one warp along "
              "k, a tile whose k is at least "
           << std::max(period, kRecordDepth) << ", and the instruction "
           << (allHaveProducers() ? (withWAsA   ? withWAsA
                                     : withXAsA ? withXAsA
                                                : scaledWarps)
                                  : anyWarps);
  return success();
}

LogicalResult Candidates::checkResources(ScheduleAttr schedule) const {
  constexpr int64_t kMostSums = 256, kMostWeights = 1024;
  Location loc = op->getLoc();
  std::unique_ptr<CostModel> costs = CostModel::of(op, target, schedule);
  if (costs->sharedBytes() > target.sharedBytesPerBlock)
    return emitError(loc) << "the schedule needs " << costs->sharedBytes()
                          << " bytes of shared memory, but a block has "
                          << target.sharedBytesPerBlock << " on " << target.name
                          << "; use fewer stages or a smaller tile";
  Mnk warpTile = schedule.getTileSize() / schedule.getWarpGrid();
  if (warpTile.m * warpTile.n > kMostSums * tile::kWarpSize ||
      (!schedule.takesXAsA() &&
       warpTile.n * warpTile.k > kMostWeights * tile::kWarpSize))
    return emitError(loc) << "the schedule gives each warp a tile of "
                          << warpTile.m << "x" << warpTile.n << "x"
                          << warpTile.k << ", but a thread can hold "
                          << kMostSums << " sums and " << kMostWeights
                          << " weights; use more warps or a smaller tile";
  if (costs->mostResident() < std::max<int64_t>(schedule.getResident(), 1))
    emitRemark(loc) << "the schedule may spill registers or fit fewer "
                       "blocks on an SM than it says: it needs about "
                    << costs->registers() << " registers a thread and "
                    << costs->sharedBytes() << " shared bytes a block";
  return success();
}

FailureOr<ScheduleAttr> Candidates::complete(ScheduleAttr pinned) const {
  auto with = [&](int64_t resident) {
    int64_t split = pinned.getSplit();
    if (split == 0 && (op.getBatchInvariant() || op.getGroups()))
      split = 1;
    return ScheduleAttr::getChecked(
        [&] { return emitError(op.getLoc()); }, op.getContext(),
        pinned.getMaxM(), pinned.getTile(), pinned.getWarps(),
        pinned.getStages(), resident, split,
        pinned.getInstruction() ? pinned.getInstruction() : anyWarps,
        pinned.getCluster());
  };
  ScheduleAttr schedule = with(pinned.getResident());
  if (!schedule || failed(checkOptions(schedule)) ||
      failed(checkResources(schedule)))
    return failure();
  if (pinned.getResident() != 0)
    return schedule;
  return with(std::clamp<int64_t>(
      CostModel::of(op, target, schedule)->mostResident(), 1, 2));
}

} // namespace lowp::plan
