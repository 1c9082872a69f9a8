//===- Scheduler.cpp - Ranks the schedules of a matmul on a GPU -----------===//

#include "Scheduler.h"

#include <cmath>
#include <map>

using namespace mlir;

namespace lowp::plan {

/// A dynamic M gets one kernel for each of these tile heights.
static constexpr int64_t kTileHeights[] = {8, 16, 32, 64, 128};
/// Each range of M that ends at one of these takes the cheapest of the kernels.
static constexpr int64_t kSwitchPoints[] = {8, 16, 32, 64, 128, 192, 256, 4096};
static constexpr int64_t kTallestForDecode = 64;
/// The same where kernels with producer warps serve every M.
static constexpr int64_t kGroupTileHeights[] = {16, 32, 64, 128, 256};
static constexpr int64_t kGroupSwitchPoints[] = {16,  32,  64,   128,  256,
                                                 384, 512, 1024, 2048, 4096};
/// The same on AMD's targets, where dot2 serves the first two.
static constexpr int64_t kWaveTileHeights[] = {1, 4, 16, 32, 64, 128};
static constexpr int64_t kWaveSwitchPoints[] = {1,   4,   16,  32,  64,
                                                128, 192, 256, 4096};

/// What the cost model takes for a dynamic number of groups.
static constexpr int64_t kTypicalGroups = 8;
/// What it takes for a dynamic N or K, and the most for any size.
static constexpr int64_t kTypicalSize = 4096, kLargestModelled = 1 << 16;

std::optional<int64_t> staticProduct(Value tensor, ArrayRef<int64_t> axes) {
  int64_t product = 1;
  for (int64_t axis : axes) {
    int64_t size = getTensorShape(tensor.getType())[axis];
    if (ShapedType::isDynamic(size))
      return std::nullopt;
    product = std::min(product * std::clamp<int64_t>(size, 1, kLargestModelled),
                       kLargestModelled);
  }
  return product;
}

void setSchedules(MatmulOp op, ArrayRef<ScheduleAttr> schedules) {
  op->setDiscardableAttr(
      kScheduleAttrName,
      schedules.size() == 1
          ? Attribute(schedules.front())
          : ArrayAttr::get(op.getContext(),
                           llvm::to_vector_of<Attribute>(schedules)));
}

Scheduler::Scheduler(MatmulOp op, const TargetInfo &target)
    : op(op), target(target), candidates(op, target),
      batch(staticProduct(op.getW(), op.getWBatch())
                .value_or(op.getGroups() ? kTypicalGroups : 1)),
      n(staticProduct(op.getW(), op.getWN()).value_or(kTypicalSize)),
      k(staticProduct(op.getW(), op.getWK()).value_or(kTypicalSize)),
      heights(kTileHeights), switchPoints(kSwitchPoints) {
  if (target.isAmd()) {
    heights = kWaveTileHeights;
    switchPoints = kWaveSwitchPoints;
  } else if (candidates.allHaveProducers()) {
    heights = kGroupTileHeights;
    switchPoints = kGroupSwitchPoints;
  }
  auto [rows, rowAxes] = op.getRowSource();
  staticM = staticProduct(rows, rowAxes);
  if (staticM && op.getGroups() && op.getGrouping() != Grouping::Masked)
    staticM = typicalRows(*staticM, batch);
  // A call splits its tiles as if they were full, so plan for that too.
  if (staticM)
    staticM = std::max(*staticM, heights.front());
}

FailureOr<Scheduler::Schedules> Scheduler::choose() const {
  SmallVector<ScheduleAttr> kernels;
  for (int64_t height : heights) {
    // The tallest tile serves both the start of prefill and its far end.
    SmallVector<int64_t, 2> ms = {staticM.value_or(height)};
    if (!staticM && height > kTallestForDecode)
      ms = {2 * height, switchPoints.back()};
    if (SmallVector<ScheduleAttr> all = candidates.ofHeight(height);
        !all.empty())
      kernels.push_back(cheapest(all, ms));
  }
  if (kernels.empty())
    return whenNoneFits();
  if (staticM)
    return Schedules{cheapestFor(kernels, *staticM)};

  Schedules ranges;
  ScheduleAttr previous;
  for (int64_t m : switchPoints) {
    ScheduleAttr best = cheapestFor(kernels, m);
    if (best == std::exchange(previous, best))
      ranges.pop_back();
    ranges.push_back(best.withMaxM(m == switchPoints.back() ? 0 : m));
  }
  return ranges;
}

FailureOr<Scheduler::Schedules> Scheduler::complete() const {
  SmallVector<ScheduleAttr> pinned = getSchedules(op);
  if (pinned.empty() || pinned.back().getMaxM() != 0 ||
      llvm::any_of(llvm::seq<size_t>(1, pinned.size()), [&](size_t i) {
        return pinned[i - 1].getMaxM() <= (i > 1 ? pinned[i - 2].getMaxM() : 0);
      }))
    return emitError(op->getLoc())
           << kScheduleAttrName
           << " must be a #lowp_plan.schedule, or a list of them with a "
              "rising 'max_m' on all but the last";
  Schedules completed;
  for (ScheduleAttr schedule : pinned) {
    FailureOr<ScheduleAttr> whole = candidates.complete(schedule);
    if (failed(whole))
      return failure();
    completed.push_back(*whole);
  }
  if (!llvm::all_equal(llvm::map_range(
          pinned, [](ScheduleAttr each) { return each.isScaled(); })))
    return emitError(op->getLoc())
           << "some of these schedules have a block-scaled 'instruction'; "
              "give one to all, or to none";
  return completed;
}

/// The model tells tiles and splits apart worst, so each way to cut a tile
/// comes before the second variant of any, and a few fixed splits come early.
Scheduler::Schedules Scheduler::rivals(ScheduleAttr chosen) const {
  constexpr size_t kBeforeSplits = 4;
  const int64_t maxM = chosen.getMaxM();
  const int64_t m = staticM.value_or(maxM ? maxM : switchPoints.back());
  std::multimap<double, ScheduleAttr> scored;
  for (int64_t height : heights)
    for (ScheduleAttr schedule : candidates.ofHeight(height))
      if (schedule.withMaxM(maxM) != chosen)
        scored.emplace(score(schedule, m), schedule.withMaxM(maxM));

  Schedules first, later;
  for (ScheduleAttr schedule : llvm::make_second_range(scored)) {
    const bool isVariant = llvm::any_of(first, [&](ScheduleAttr other) {
      return other.getTile() == schedule.getTile() &&
             other.getWarps() == schedule.getWarps();
    });
    (isVariant ? later : first).push_back(schedule);
  }
  if (chosen.getSplit() == 0)
    for (int64_t split : {4, 2, 1})
      first.insert(first.begin() + std::min(first.size(), kBeforeSplits),
                   ScheduleAttr::get(op.getContext(), maxM, chosen.getTile(),
                                     chosen.getWarps(), chosen.getStages(),
                                     chosen.getResident(), split,
                                     chosen.getInstruction(),
                                     chosen.getCluster()));
  first.append(later);
  return first;
}

FailureOr<Scheduler::Schedules> Scheduler::whenNoneFits() const {
  for (int64_t height : heights)
    if (ScheduleAttr schedule = candidates.leastSpilling(height)) {
      emitRemark(op.getLoc())
          << "this einsum is slow: with what is fused into it, even the "
             "smallest tile may spill registers on "
          << target.name
          << "; fuse less, or drop batch_invariant or accumulate(exact)";
      return Schedules{schedule};
    }
  return emitError(op->getLoc())
         << "no tile of this einsum, with what is fused into it, fits a "
            "block on "
         << target.name << "; give it a " << kScheduleAttrName;
}

/// In decode, such a kernel or AMD's has one tile for all rows of x if it
/// can, so that it loads each weight once.
ScheduleAttr Scheduler::cheapestFor(ArrayRef<ScheduleAttr> kernels,
                                    int64_t m) const {
  auto once = llvm::filter_to_vector(kernels, [&](ScheduleAttr schedule) {
    int64_t height = schedule.getTileSize().m;
    return (candidates.allHaveProducers() || target.isAmd()) && m <= height &&
           height <= kTallestForDecode;
  });
  return cheapest(once.empty() ? kernels : ArrayRef(once), m);
}

/// Costs are modelled, whereas instructions are counted, so both have a say:
/// a schedule with a fifth more instructions must seem a tenth cheaper to
/// win. Two narrow operands leave issue slots free, so there they count for
/// less. On AMD's targets they share a pipe with WMMA, and count for more.
/// Each of `ms` weighs the same.
double Scheduler::score(ScheduleAttr schedule, ArrayRef<int64_t> ms) const {
  std::unique_ptr<CostModel> model = CostModel::of(op, target, schedule);
  double logs = 0, say = !op.hasHalfX() ? 0.125 : target.isAmd() ? 1 : 0.5;
  for (int64_t m : ms)
    logs += std::log(model->cost(batch, {m, n, k})) +
            std::log(model->instructions({m, n, k})) * say;
  return logs;
}

ScheduleAttr Scheduler::cheapest(ArrayRef<ScheduleAttr> schedules,
                                 ArrayRef<int64_t> ms) const {
  SmallVector<double> scores = llvm::map_to_vector(
      schedules, [&](ScheduleAttr schedule) { return score(schedule, ms); });
  return schedules[llvm::min_element(scores) - scores.begin()];
}

} // namespace lowp::plan
