//===- SharedMemory.h - A block's shared memory and its races -------------===//
//
// Two accesses to a byte race if one writes, they come from different threads,
// and no barrier lies between them. Each byte remembers its last write and the
// reads since, with times from a clock that ticks at every barrier. So a race
// is found whichever of the two accesses the simulator happens to run first.
//
// Bytes are tracked sixteen to a cell, and a cell splits only when a narrower
// access reaches it.
//
//===----------------------------------------------------------------------===//

#ifndef LOWP_LIB_SIMULATOR_SHAREDMEMORY_H
#define LOWP_LIB_SIMULATOR_SHAREDMEMORY_H

#include "GlobalMemory.h"
#include "Kernel.h"

namespace lowp::sim {

constexpr unsigned kMaxWarps = 32;

/// For each warp, the time before which its accesses are known to be over.
using WarpTimes = std::array<uint32_t, kMaxWarps>;

struct Accessor {
  /// In place of a lane: the warp reads as one, as in ldmatrix.
  static constexpr uint8_t kWholeWarp = 32;
  static constexpr uint8_t kSeveralLanes = 33;

  uint32_t line = 0;
  uint8_t warp = 0, lane = 0;
  /// Atomic or volatile. Two such accesses do not race.
  bool strong = false;
};

class SharedMemory {
public:
  SharedMemory(uint32_t size, unsigned warps, bool ordersSomeWarps);

  /// Fills memory with NaNs and forgets all accesses.
  void startBlock();

  uint32_t size() const { return byteCount; }
  const uint8_t *data() const { return values.data(); }

  /// Accesses are in bounds and aligned to `bytes`, a power of two up to 16.
  [[gnu::always_inline]] void noteRead(uint32_t address, unsigned bytes,
                                       const Accessor &by) {
    unsigned step = splitFor(address, bytes);
    for (uint32_t at = address; at < address + bytes; at += step) {
      Cell &cell = cells[cellIndex(at)];
      if (cell.writeTime >= barrierTime)
        checkReadAfterWrite(cell, at, by);
      if (!by.strong)
        addReader(cell, at, by);
    }
  }
  /// An asynchronous write may not be touched until `finishCopy`.
  void write(uint32_t address, const uint8_t *data, unsigned bytes,
             const Accessor &by, bool asynchronous = false);
  void finishCopy(uint32_t address, unsigned bytes, unsigned warp,
                  unsigned lane);

  /// Orders every earlier access before every later one.
  void syncBlock() { barrierTime = ++now; }
  /// Orders one warp's lanes with each other.
  void syncWarp(unsigned warp) { known[warp][warp] = ++now; }
  /// Adds what `warp` has done and seen so far to `times`.
  void release(unsigned warp, WarpTimes &times);
  /// Orders what was released to `times` before what `warp` does next.
  void acquire(unsigned warp, const WarpTimes &times);

  /// Flags: a strong write passes on what its warp did before its last fence
  /// to the warps that later do a strong read.
  void fence(unsigned warp) { fenced[warp] = ++now; }
  void publish(unsigned warp);
  void observe(unsigned warp) { acquire(warp, published); }

private:
  static constexpr uint32_t kInFlight = UINT32_MAX;

  struct Cell {
    uint32_t writeTime, readTime;
    uint32_t readerWarps;
    Accessor writer, reader;
  };

  /// Unsplit cells lie together, for the sake of the host's cache.
  size_t cellIndex(uint32_t address) const {
    return size_t(address % 16) * steps.size() + address / 16;
  }
  unsigned splitFor(uint32_t address, unsigned bytes) {
    if (steps[address / 16] > bytes)
      split(address & ~15U, bytes);
    return steps[address / 16];
  }
  void split(uint32_t start, unsigned step);

  void addReader(Cell &cell, uint32_t address, const Accessor &by) {
    uint32_t self = 1U << by.warp;
    if (cell.readTime < barrierTime)
      cell.readerWarps = 0;
    if (!(cell.readerWarps & self) || cell.readTime < known[by.warp][by.warp] ||
        cell.reader.lane == Accessor::kWholeWarp)
      cell.reader = by;
    else if (by.lane != cell.reader.lane && by.lane != Accessor::kWholeWarp)
      cell.reader.lane = Accessor::kSeveralLanes;
    cell.readerWarps |= self;
    cell.readTime = now;
    if (ordersSomeWarps)
      readTimes[cellIndex(address) * warps + by.warp] = now;
  }
  bool followsWrite(const Cell &cell, const Accessor &by) const;
  void checkReadAfterWrite(const Cell &cell, uint32_t address,
                           const Accessor &by) const;
  void checkWriteAfterWrite(const Cell &cell, uint32_t address,
                            const Accessor &by, bool sameValue,
                            bool asynchronous) const;
  void checkWriteAfterReads(const Cell &cell, uint32_t address,
                            const Accessor &by) const;

  uint32_t byteCount;
  unsigned warps;
  bool ordersSomeWarps;
  std::vector<uint8_t> values;
  /// The size of the cells in each 16 bytes.
  std::vector<uint8_t> steps;
  ZeroedArray<Cell> cells;
  /// By cell and warp. Only kept if `ordersSomeWarps`.
  ZeroedArray<uint32_t> readTimes;

  uint32_t now = 0, barrierTime = 0;
  std::array<WarpTimes, kMaxWarps> known{};
  WarpTimes fenced{}, published{};
};

/// The wavefronts beyond a conflict-free access's, when each of `lanes`
/// accesses `bytes` at its address.
unsigned countBankConflicts(const uint32_t *addresses, Mask lanes,
                            unsigned bytes);

} // namespace lowp::sim

#endif // LOWP_LIB_SIMULATOR_SHAREDMEMORY_H
