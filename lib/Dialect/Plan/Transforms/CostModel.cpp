//===- CostModel.cpp - What a schedule needs and what it costs ------------===//

#include "lowp/Dialect/Plan/Transforms/CostModel.h"

namespace lowp::plan {

// These hold for every NVIDIA target in the table.
static constexpr int64_t kRegistersPerSm = 65536, kRegistersPerThread = 255;
static constexpr int64_t kSchedulersPerSm = 4, kSharedBytesPerClock = 128;
static constexpr int64_t kReservedSharedBytes = 1024;
static constexpr int64_t kDramLatency = 900, kL2Latency = 300;
/// From a barrier to the first MMA after it, when no other block can fill in.
static constexpr int64_t kBarrierBubble = 120;

CostModel::CostModel(const TargetInfo &target, const WeightFormat &format,
                     ScheduleAttr schedule)
    : target(target), format(format), schedule(schedule),
      tile(schedule.getTileSize()), warps(schedule.getWarpGrid()),
      warpTile(tile / warps) {}

int64_t CostModel::groupsPerWarp() const {
  return format.group == 0 ? 0 : ceilDiv(warpTile.k, format.group);
}

int64_t CostModel::weightBytesPerStep() const {
  return tile.n * tile.k * format.codeBits() / 8 +
         tile.n * warps.k * groupsPerWarp() * format.parameterBytes();
}

int64_t CostModel::sharedBytes() const {
  // A copy's rows are padded to a power of two, and buffers to 128 bytes.
  auto padded = [](int64_t rows, int64_t bytes) {
    return ceilDiv(rows * static_cast<int64_t>(llvm::PowerOf2Ceil(bytes)), 128) *
           128;
  };
  int64_t stage =
      tile.m * tile.k * 2 +
      padded(tile.k / kRecordDepth,
             tile.n * kRecordDepth * format.codeBits() / 8) +
      padded(warps.k * groupsPerWarp(), tile.n * format.parameterBytes());
  int64_t exchange = warps.k > 1 ? warps.k * tile.m * tile.n * 4 : 0;
  return std::max(stage * schedule.getStages(), exchange);
}

int64_t CostModel::registers() const {
  constexpr int64_t kAddressing = 56;
  int64_t sums = warpTile.m * warpTile.n / 32;
  if (format.hasResidual() && format.group == 0)
    sums *= 2;
  // With several passes over them, a group's decoded weights stay live.
  int64_t depth = std::min(warpTile.k, format.group ? format.group : kRecordDepth);
  int64_t decoded = warpTile.m > 16 ? warpTile.n * depth / 64 : warpTile.n;
  return sums + decoded + kAddressing + (format.hasResidual() ? 16 : 0);
}

int64_t CostModel::mostResident() const {
  if (sharedBytes() > target.sharedBytesPerBlock ||
      registers() > kRegistersPerThread)
    return 0;
  return std::min(
      {target.sharedBytesPerSm / (sharedBytes() + kReservedSharedBytes),
       kRegistersPerSm / (registers() * 32 * warps.volume()),
       target.warpsPerSm / warps.volume()});
}

int64_t CostModel::instructionsPerWarpStep() const {
  constexpr int64_t kLoopOverhead = 16, kPerCopy = 3;
  // For each 256 weights, which is 8 a lane.
  int64_t decode = !format.scale ? 0 : format.codeBits() == 4 ? 9 : 8;
  int64_t mmas = warpTile.volume() / (int64_t{16} * 8 * 16);
  int64_t scaling = groupsPerWarp() * warpTile.n * (warpTile.m + 12) / 32;
  int64_t reads = warpTile.k * (warpTile.m * 16 + warpTile.n * format.codeBits()) /
                  (int64_t{512} * 8);
  int64_t copies =
      ceilDiv(tile.m * tile.k * 2 + weightBytesPerStep(), 512 * warps.volume());
  return decode * warpTile.n * warpTile.k / 256 + mmas + scaling + reads +
         kPerCopy * copies + kLoopOverhead;
}

BlockCosts CostModel::blockCosts(int64_t m) const {
  int64_t rows = std::min(m, tile.m);
  int64_t resident = std::max<int64_t>(schedule.getResident(), 1);
  int64_t weights = weightBytesPerStep(), x = tile.m * tile.k * 2;

  int64_t math = tile.volume() / target.mmaMacsPerClock;
  if (format.hasResidual())
    math += math / 2;
  int64_t issue =
      warps.volume() * instructionsPerWarpStep() / kSchedulersPerSm;
  int64_t shared =
      ((warps.n + 1) * x + (warps.m + 1) * weights) / kSharedBytesPerClock;
  // The pipes overlap as far as a scheduler has other warps to turn to.
  int64_t longest = std::max({math, issue, shared});
  int64_t compute = longest +
                    (math + issue + shared - longest) * 2 /
                        (warps.volume() * resident) +
                    kBarrierBubble / resident;
  int64_t l2 = (weights + rows * tile.k * 2) / target.l2BytesPerClock;
  int64_t latency = kDramLatency / ((schedule.getStages() - 1) * resident);

  int64_t sums = rows * tile.n * 4;
  int64_t exchange = 2 * (warps.k - 1) * tile.m * tile.n * 4;
  return {resident, std::max({compute, l2, latency}),
          /*restart=*/kDramLatency + exchange / kSharedBytesPerClock +
              sums / 2 / target.l2BytesPerClock,
          /*partial=*/sums / target.l2BytesPerClock + kL2Latency / 4,
          /*handshake=*/3 * kL2Latency};
}

int64_t CostModel::cost(int64_t batch, const Mnk &problem) const {
  BlockCosts costs = blockCosts(problem.m);
  int64_t columns = batch * ceilDiv(problem.n, tile.n);
  int64_t tiles = columns * ceilDiv(problem.m, tile.m);
  int64_t steps = ceilDiv(problem.k, tile.k);
  Split<int64_t> split = chooseSplit(tiles, steps, target.smCount, costs);
  int64_t dram = columns * steps * weightBytesPerStep() / target.dramBytesPerClock;
  // Waiting on DRAM hides the steps, but not what comes before and after them.
  int64_t stepping =
      ceilDiv(ceilDiv(tiles * split.period, split.chunk), target.smCount) *
      split.chunk * costs.step;
  return split.cost - stepping + std::max(stepping, dram) +
         std::min(stepping, dram) / 4;
}

} // namespace lowp::plan
