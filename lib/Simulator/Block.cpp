//===- Block.cpp - Schedules the warps of a block -------------------------===//
//
// Warps take turns in a fixed order, so results and counts are deterministic.
//
//===----------------------------------------------------------------------===//

#include "Machine.h"

#include <algorithm>
#include <cstring>

namespace lowp::sim {
namespace {

/// Recognises a block that has come back to an earlier state without changing
/// memory, and so will never leave it. This is Brent's cycle search.
class SpinDetector {
public:
  /// Called after each round of turns.
  bool repeats(const Block &block) {
    if (block.changes != changes) {
      changes = block.changes;
      deferrals = 0;
      restart();
    }
    if (!snapshot.empty() && std::ranges::equal(snapshot, block.warps, isSame))
      return true;
    ++quietRounds;
    if (quietRounds >= 8 && std::has_single_bit(quietRounds))
      snapshot = block.warps;
    return false;
  }

  /// Lanes may be spinning on others of their own warp, which wait to
  /// reconverge with them. Returns false if letting those go first cannot help.
  bool deferSpinningLanes(Block &block) {
    bool any = false;
    for (Warp &warp : block.warps)
      any |= warp.state == Warp::Ready && deferNextStrand(warp);
    restart();
    return any && ++deferrals <= kLanes;
  }

private:
  static bool isSame(const Warp &a, const Warp &b) {
    return a.state == b.state && a.strands == b.strands &&
           std::memcmp(a.registers.data(), b.registers.data(),
                       a.registers.size() * sizeof(Row)) == 0;
  }
  void restart() {
    quietRounds = 0;
    snapshot.clear();
  }

  uint64_t changes = 0, quietRounds = 0;
  unsigned deferrals = 0;
  std::vector<Warp> snapshot;
};

} // namespace

static unsigned countWarps(const Launch &launch) {
  return (volume(launch.threads) + kLanes - 1) / kLanes;
}

Block::Block(const Launch &launch, LaunchStats &stats)
    : launch(launch), stats(stats),
      shared(stats.sharedBytes, countWarps(launch),
             launch.kernel.ordersSomeWarps),
      warps(countWarps(launch)), executions(launch.kernel.code.size()) {}

void Block::start(const ThreadPlace &place) {
  const Kernel &kernel = launch.kernel;
  shared.startBlock();
  barriers = {};
  for (unsigned index = 0; index < warps.size(); ++index) {
    Warp &warp = warps[index];
    warp.block = this;
    warp.index = index;
    warp.state = Warp::Ready;
    warp.registers = kernel.registers;
    warp.local.assign(size_t(kernel.localBytes) * kLanes, 0xFF);
    uint64_t lanes = std::min<uint64_t>(stats.threads - warp.thread(0), kLanes);
    warp.live = kAllLanes >> (kLanes - lanes);
    warp.strands.assign(1, {0, warp.live, 0});
    warp.copies.clear();
    warp.groupsCommitted = {};
    warp.bytesInFlight = warp.peakBytesInFlight = 0;

    ThreadPlace thread = place;
    for (const Kernel::Special &special : kernel.specials) {
      for (unsigned lane = 0; lane < kLanes; ++lane) {
        thread.thread = warp.thread(lane);
        warp.values(special.reg)[lane] = special.value(thread, special.axis);
      }
    }
  }
}

/// Between two barriers warps are independent, so all of their peaks can
/// coincide. Adding them makes the figure the same for any order of turns.
void Block::notePeakBytesInFlight() {
  uint64_t total = 0;
  for (Warp &warp : warps)
    total += std::exchange(warp.peakBytesInFlight, warp.bytesInFlight);
  stats.asyncBytesInFlight = std::max(stats.asyncBytesInFlight, total);
}

void Block::releaseIfComplete(Barrier &barrier) {
  if (!barrier.arrived)
    return;
  int running = 0;
  for (const Warp &warp : warps)
    running += warp.state != Warp::Done;
  if (barrier.expectedWarps
          ? unsigned(std::popcount(barrier.arrived)) < barrier.expectedWarps
          : std::popcount(barrier.waiting) < running)
    return;

  if (std::popcount(barrier.waiting) == running)
    notePeakBytesInFlight();
  // Only a barrier without a thread count waits for warps to exit.
  if (!barrier.expectedWarps ||
      size_t(std::popcount(barrier.waiting)) == warps.size())
    shared.syncBlock();
  forEachLane(barrier.waiting, [&](unsigned index) {
    shared.acquire(index, barrier.times);
    finishBarrierReduction(warps[index], barrier);
    warps[index].state = Warp::Ready;
  });
  barrier = {};
}

void Block::failStuck(const std::string &why) const {
  std::string message = why;
  uint32_t previousLine = 0;
  // Those that still run come first, since they are the ones at fault.
  for (Warp::State state : {Warp::Ready, Warp::AtBarrier}) {
    for (const Warp &warp : warps) {
      if (warp.state != state)
        continue;
      const Strand &next = std::ranges::min(warp.strands, {}, &Strand::rank);
      uint32_t line = state == Warp::Ready ? launch.kernel.code[next.pc].line
                                           : warp.waitingAt->line;
      if (std::exchange(previousLine, line) != line)
        message += concat("\n  warp ", warp.index,
                          state == Warp::Ready ? " runs at " : " waits at ",
                          launch.kernel.ptx->quoteLine(line));
    }
  }
  throw Fault(Status::LaunchTimeout, message);
}

void Block::schedule() {
  uint64_t limit = stats.instructions + launch.options.maxBlockInstructions;
  SpinDetector spin;
  auto anyIs = [&](Warp::State state) {
    return std::ranges::count(warps, state, &Warp::state) != 0;
  };
  for (;;) {
    for (Warp &warp : warps) {
      if (warp.state != Warp::Ready)
        continue;
      runWarp(warp);
      if (warp.state == Warp::Done)
        for (Barrier &barrier : barriers)
          releaseIfComplete(barrier);
    }
    if (!anyIs(Warp::Ready) && !anyIs(Warp::AtBarrier))
      return;
    if (!anyIs(Warp::Ready))
      failStuck("deadlock: every warp waits at a barrier that cannot complete");
    if (spin.repeats(*this) && !spin.deferSpinningLanes(*this))
      failStuck("deadlock: an endless spin changes nothing; blocks run one at "
                "a time, so none may wait for another");
    if (stats.instructions > limit)
      failStuck(concat("endless loop: a block is still running after ",
                       launch.options.maxBlockInstructions,
                       " instructions (the option max_block_instructions)"));
  }
}

void Block::run(uint64_t linearBlock) {
  const Dim3 &grid = launch.grid;
  Dim3 place{unsigned(linearBlock % grid[0]),
             unsigned(linearBlock / grid[0] % grid[1]),
             unsigned(linearBlock / grid[0] / grid[1])};
  start({launch, place, linearBlock, 0});
  try {
    schedule();
  } catch (Fault &fault) {
    fault.message += concat("\n  in kernel '", stats.kernelName, "', block (",
                            place[0], ", ", place[1], ", ", place[2], ")");
    throw;
  }
  notePeakBytesInFlight();
}

} // namespace lowp::sim
