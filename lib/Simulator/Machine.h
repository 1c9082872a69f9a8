//===- Machine.h - The state of a running block and its warps -------------===//

#ifndef LOWP_LIB_SIMULATOR_MACHINE_H
#define LOWP_LIB_SIMULATOR_MACHINE_H

#include "Fault.h"
#include "GlobalMemory.h"
#include "Kernel.h"
#include "Launch.h"
#include "SharedMemory.h"

#include <bit>

namespace lowp::sim {

template <typename Visit>
[[gnu::always_inline]] inline void forEachLane(Mask lanes, Visit visit) {
  for (; lanes; lanes &= lanes - 1) [[clang::always_inline]]
    visit(unsigned(std::countr_zero(lanes)));
}

/// What special registers are computed from.
struct ThreadPlace {
  const Launch &launch;
  Dim3 block;
  uint64_t linearBlock;
  unsigned thread;
};

/// Lanes of one warp that are at the same instruction.
struct Strand {
  uint32_t pc;
  Mask lanes;
  uint32_t rank;
  /// Waiting for other lanes to meet them.
  bool parked = false;

  bool operator==(const Strand &) const = default;
};

/// One cp.async instruction, until all its lanes have waited for it.
struct AsyncCopy {
  Mask lanes;
  unsigned bytes;
  uint32_t destination[kLanes];
  uint32_t group[kLanes];
  uint8_t sourceBytes[kLanes];
};

struct Block;

/// A resumable state machine: `runWarp` advances it until it must wait.
struct Warp {
  enum State : uint8_t { Ready, AtBarrier, Done };

  /// `T` is uint64_t for a 64-bit register and has 32 bits otherwise.
  template <typename T = uint32_t>
  T *values(Reg reg) {
    return reinterpret_cast<T *>(registers.data() + reg.row);
  }
  uint64_t get(Reg reg, unsigned lane) {
    return reg.bits == 64 ? values<uint64_t>(reg)[lane] : values(reg)[lane];
  }
  void set(Reg reg, unsigned lane, uint64_t value) {
    if (reg.bits == 64)
      values<uint64_t>(reg)[lane] = value;
    else
      values(reg)[lane] = value;
  }
  /// The lanes in which a predicate holds.
  Mask truth(Reg predicate);
  unsigned thread(unsigned lane) const { return index * kLanes + lane; }

  Block *block = nullptr;
  unsigned index = 0;
  State state = Done;
  std::vector<Row> registers;
  std::vector<uint8_t> local;
  /// The lanes that have not exited, and those of the running strand.
  Mask live = 0, active = 0;
  /// All strands but the running one.
  std::vector<Strand> strands;

  /// While AtBarrier.
  const Inst *waitingAt = nullptr;

  std::vector<AsyncCopy> copies;
  std::array<uint32_t, kLanes> groupsCommitted{};
  uint64_t bytesInFlight = 0;
  /// The most since the last whole-block barrier.
  uint64_t peakBytesInFlight = 0;
};

struct Barrier {
  /// Masks of warps. Those that only arrive do not wait.
  uint32_t arrived = 0, waiting = 0;
  /// 0 means all that have not exited.
  unsigned expectedWarps = 0;
  /// For bar.red: the threads that took part, and those whose predicate held.
  unsigned voters = 0, votes = 0;
  WarpTimes times{};
};

/// Runs the blocks of a launch, one after another.
struct Block {
  Block(const Launch &launch, LaunchStats &stats);
  void run(uint64_t linearBlock);

  /// Lets the warps at a barrier go if all that it expects have arrived.
  void releaseIfComplete(Barrier &barrier);

  const Launch &launch;
  LaunchStats &stats;
  SharedMemory shared;
  std::vector<Warp> warps;
  std::array<Barrier, 16> barriers;
  /// By instruction: the times that it ran for at least one lane.
  std::vector<uint64_t> executions;
  /// Grows whenever memory may have changed.
  uint64_t changes = 0;

private:
  void start(const ThreadPlace &place);
  void schedule();
  void notePeakBytesInFlight();
  [[noreturn]] void failStuck(const std::string &why) const;
};

/// Runs a ready warp until it waits, exits or has had its turn.
void runWarp(Warp &warp);

/// Makes the warp's next strand wait until its others can go no further.
/// Returns false if it has no others that can run.
bool deferNextStrand(Warp &warp);

/// Gives a warp that waited in bar.red its result.
void finishBarrierReduction(Warp &warp, const Barrier &barrier);

} // namespace lowp::sim

#endif // LOWP_LIB_SIMULATOR_MACHINE_H
