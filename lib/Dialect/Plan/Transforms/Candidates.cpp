//===- Candidates.cpp - The schedules that a matmul can have --------------===//

#include "Candidates.h"

#include "lowp/Dialect/Plan/IR/PairFormat.h"
#include "lowp/Dialect/Plan/IR/ScaledFormat.h"
#include "lowp/Dialect/Tile/IR/MmaTable.h"
#include "lowp/Dialect/Tile/IR/TileDialect.h"

using namespace mlir;

namespace lowp::plan {

/// The rows of one instruction of a group. Up to this many rows of x, it takes
/// the weights as its A, or most of it would be idle.
static constexpr int64_t kSlab = tile::kGroupWarps * kGroupWarpRows;
/// More cover no more latency.
static constexpr int64_t kMostGroupStages = 12;

static bool endsInK(Value operand, ArrayRef<int64_t> k) {
  return k.back() == std::ssize(getTensorShape(operand.getType())) - 1;
}

/// Whether groups can take 16-bit activations with no copy that warps would not
/// need, and without a row's bits depending on which of them M picks.
static bool groupsSuitHalves(MatmulOp op, const PairFormat &format,
                             const TargetInfo &target) {
  if (op.getBatchInvariant() || !endsInK(op.getX(), op.getXK()))
    return false;
  // The sums of x would send a tile of ones through tensor memory on each trip.
  if (format.w.hasResidual() && target.sm != 90)
    return false;
  if (isPacked(op))
    return op.getXBatch().size() <= PairFormat::kMaxMappedBatchAxes;
  return format.obstacleToGroups().empty() && endsInK(op.getW(), op.getWK()) &&
         PairFormat::storedType(format.w) == format.w.code;
}

Candidates::Candidates(MatmulOp op, const TargetInfo &target)
    : op(op), target(target), isPair(!op.hasHalfX()) {
  auto nameOf = [&](const tile::MmaInstruction *row) {
    return row ? StringAttr::get(op.getContext(), row->name) : StringAttr();
  };
  PairFormat byWarps(op, target, /*byGroup=*/false);
  ofWarps = anyWarps = nameOf(byWarps.instruction());
  period = byWarps.period;
  assert(anyWarps && "every target multiplies f16, bf16 and i8");
  if (!op.getBatchInvariant() && !op.getGroups())
    ofLanes = nameOf(byWarps.laneInstruction());
  if (ScaledFormat scaled(op, target); scaled) {
    (scaled.instruction()->byGroup() ? withWAsA : scaledWarps) =
        nameOf(scaled.instruction());
    if (!op.getBatchInvariant())
      withXAsA = nameOf(scaled.instruction(/*xIsA=*/true));
    ofWarps = nullptr;
    period = 0;
    return;
  }
  PairFormat format(op, target, /*byGroup=*/true);
  if (isPair ? !format.obstacleToGroups().empty()
             : !groupsSuitHalves(op, format, target))
    return;
  withWAsA = nameOf(format.instruction());
  if (!isPacked(op) && !(op.getBatchInvariant() && withWAsA))
    withXAsA = nameOf(format.instruction(/*xIsA=*/true));
  if (isPair && (withWAsA || withXAsA)) {
    ofWarps = nullptr;
    period = format.period;
  }
}

ScheduleAttr Candidates::make(const Mnk &tile, const Mnk &warps, int64_t stages,
                              int64_t resident, StringAttr instruction,
                              int64_t cluster) const {
  // How a sum is split depends on M, which only the device knows of a group.
  int64_t split = op.getBatchInvariant() || op.getGroups() ? 1 : 0;
  return ScheduleAttr::get(op.getContext(), /*max_m=*/0,
                           {tile.m, tile.n, tile.k},
                           {warps.m, warps.n, warps.k}, stages, resident, split,
                           instruction, cluster);
}

bool Candidates::fits(ScheduleAttr schedule) const {
  if (schedule.getTileSize().n % widestFusedBlock(op) != 0)
    return false;
  std::unique_ptr<CostModel> costs = CostModel::of(op, target, schedule);
  return maySpill ? schedule.getResident() == 1 &&
                        costs->sharedBytes() <= target.sharedBytesPerBlock
                  : schedule.getResident() <= costs->mostResident();
}

ScheduleAttr Candidates::leastSpilling(int64_t height) const {
  Candidates relaxed = *this;
  relaxed.maySpill = true;
  SmallVector<ScheduleAttr> all = relaxed.ofHeight(height);
  SmallVector<int64_t> registers =
      llvm::map_to_vector(all, [&](ScheduleAttr schedule) {
        return CostModel::of(op, target, schedule)->registers();
      });
  return all.empty() ? nullptr
                     : all[llvm::min_element(registers) - registers.begin()];
}

SmallVector<ScheduleAttr> Candidates::ofHeight(int64_t height) const {
  SmallVector<ScheduleAttr> all;
  if (target.isAmd())
    addForWaves(height, all);
  else if (ofWarps)
    addForWarps(height, all);
  if (scaledWarps)
    addScaledWarps(height, all);
  bool xIsA = withXAsA && (height > kSlab || !withWAsA);
  if (!ofWarps || height >= kSlab)
    addForGroups(height, xIsA, all);
  // An instruction of tcgen05 is widest along its B.
  if (xIsA && withWAsA && height > tile::kTensorRows &&
      tile::lookupMma(withWAsA)->scaleBlock != 0)
    addForGroups(height, /*xIsA=*/false, all);
  return all;
}

/// Warps that share rows of weights would each decode them, so they share only
/// x or, split along k, nothing. Where x is decoded too, square parts are best.
void Candidates::addForWarps(int64_t height,
                             SmallVector<ScheduleAttr> &all) const {
  bool isInvariant = op.getBatchInvariant();
  auto add = [&](const Mnk &warps, int64_t rows) {
    for (int64_t depth : {kMaxGroup, kRecordDepth})
      for (int64_t stages : {4, 3, 2})
        for (int64_t resident : {1, 2}) {
          ScheduleAttr schedule =
              make({height, warps.n * rows, warps.k * depth}, warps, stages,
                   resident, ofWarps);
          if ((!isInvariant || (warps.k == 1 && depth >= period)) &&
              fits(schedule))
            all.push_back(schedule);
        }
  };
  for (int64_t count : {8, 4})
    for (int64_t alongN = count; alongN >= 1; alongN /= 2)
      add({1, alongN, count / alongN}, kRecordRows);
  if (isInvariant)
    for (int64_t alongN : {2, 1})
      add({1, alongN, 1}, kRecordRows);
  if (isPair && height >= kSlab)
    for (int64_t rows : {kRecordRows, 2 * kRecordRows})
      for (int64_t alongN : {4, 2})
        add({2, alongN, 1}, rows);
}

/// A step reaches its slot through registers, so a third slot would gain
/// nothing.
void Candidates::addForWaves(int64_t height,
                             SmallVector<ScheduleAttr> &all) const {
  StringAttr instruction =
      height < tile::lookupMma(ofWarps)->n() ? ofLanes : ofWarps;
  // A tile of so few rows would need a transposed x to be copied first.
  int64_t lastAxis = std::ssize(getTensorShape(op.getX().getType())) - 1;
  if (!instruction ||
      (instruction == ofLanes && !llvm::is_contained(op.getXK(), lastAxis)))
    return;
  int64_t least = leastWarpTile(tile::lookupMma(instruction)).n;
  int64_t most =
      height <= kTallestStreamed && isPacked(op) && !isPair ? 2 * least : least;
  int64_t alongM = height > kSlab ? 2 : 1;
  auto add = [&](const Mnk &warps, int64_t rows, int64_t depth) {
    for (int64_t resident : {1, 2, 4}) {
      ScheduleAttr schedule =
          make({height, warps.n * rows, warps.k * depth}, warps,
               /*stages=*/2, resident, instruction);
      if ((!op.getBatchInvariant() || (warps.k == 1 && depth >= period)) &&
          fits(schedule))
        all.push_back(schedule);
    }
  };
  for (int64_t count : {8, 4, 2, 1})
    for (int64_t alongN = count / alongM; alongN >= 1; alongN /= 2)
      for (int64_t depth : {kMaxGroup, kRecordDepth})
        for (int64_t rows = least; rows <= most; rows *= 2)
          add({alongM, alongN, count / alongM / alongN}, rows, depth);
}

/// Adds the schedule with as many stages as fit.
void Candidates::addDeepest(const Mnk &tile, const Mnk &warps,
                            StringAttr instruction, int64_t cluster,
                            SmallVector<ScheduleAttr> &all) const {
  for (int64_t stages = kMostGroupStages; stages >= (scaledWarps ? 2 : 3);
       --stages)
    if (ScheduleAttr schedule =
            make(tile, warps, stages, 1, instruction, cluster);
        fits(schedule))
      return all.push_back(schedule);
}

void Candidates::addScaledWarps(int64_t height,
                                SmallVector<ScheduleAttr> &all) const {
  constexpr int64_t kWarps = 2 * tile::kGroupWarps;
  for (int64_t width : {128, 64, 256})
    for (int64_t alongM : {4, 2, 1})
      for (int64_t depth : {kMaxGroup, 2 * kMaxGroup})
        if (height >= 8 * alongM && width >= kGroupWarpRows * kWarps / alongM)
          addDeepest({height, width, depth}, {alongM, kWarps / alongM, 1},
                     scaledWarps, 1, all);
}

void Candidates::addForGroups(int64_t height, bool xIsA,
                              SmallVector<ScheduleAttr> &all) const {
  StringAttr instruction = xIsA ? withXAsA : withWAsA;
  if (!instruction)
    return;
  int64_t fewestRows = tile::lookupMma(instruction)->usesTensorMemory()
                           ? tile::kTensorRows
                           : kSlab;
  // Gathered rows do not come by bulk copies, so no cluster can share them.
  // Clusters of four leave some SMs idle, which only decode can afford.
  int64_t largestCluster =
      height > kSlab ? 2 : std::min<int64_t>(height / 8, 4);
  if (op.getGrouping() == Grouping::ById)
    largestCluster = 1;
  int64_t rowsPerWarp = isPacked(op) ? kRecordRows : kGroupWarpRows;
  for (int64_t width : {128, 256, 64}) {
    int64_t rows = xIsA ? height : width;
    int64_t count = std::min(rows / rowsPerWarp, 2 * tile::kGroupWarps);
    if (count < tile::kGroupWarps || rows < fewestRows)
      continue;
    Mnk warps = xIsA ? Mnk{count, 1, 1} : Mnk{1, count, 1};
    for (int64_t depth : {kMaxGroup, isPair ? 2 * kMaxGroup : kRecordDepth})
      for (int64_t cluster = 1; cluster <= largestCluster; cluster *= 2)
        addDeepest({height, width, depth}, warps, instruction, cluster, all);
  }
}

} // namespace lowp::plan
