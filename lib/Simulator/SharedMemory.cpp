//===- SharedMemory.cpp - A block's shared memory and its races -----------===//

#include "SharedMemory.h"

#include "Fault.h"

#include <algorithm>
#include <bit>
#include <cstring>

namespace lowp::sim {

SharedMemory::SharedMemory(uint32_t size, unsigned warps, bool ordersSomeWarps)
    : byteCount(size), warps(warps), ordersSomeWarps(ordersSomeWarps),
      values(size), steps((size + 15) / 16, 16), cells(16 * steps.size()),
      readTimes(ordersSomeWarps ? 16 * steps.size() * warps : 0) {}

void SharedMemory::startBlock() {
  std::ranges::fill(values, 0xFF);
  std::ranges::fill(steps, 16);
  std::fill_n(&cells[0], steps.size(), Cell{});
  known = {};
  fenced = published = {};
  now = barrierTime = 1;
}

void SharedMemory::split(uint32_t start, unsigned step) {
  unsigned old = steps[start / 16];
  for (unsigned offset = step; offset < 16; offset += step) {
    size_t from = cellIndex(start + offset / old * old);
    size_t to = cellIndex(start + offset);
    if (from == to)
      continue;
    cells[to] = cells[from];
    if (ordersSomeWarps)
      std::copy_n(&readTimes[from * warps], warps, &readTimes[to * warps]);
  }
  steps[start / 16] = step;
}

static std::string describeAccessor(const Accessor &accessor) {
  if (accessor.lane >= kLanes)
    return concat("warp ", unsigned(accessor.warp));
  return concat("thread ", accessor.warp * kLanes + accessor.lane);
}

[[noreturn]] static void failRace(const Accessor &by, const char *does,
                                  uint32_t address, const Accessor &other,
                                  const char *did) {
  fail(Status::LaunchFailed, "shared-memory race: ", describeAccessor(by), " ",
       does, " byte ", address, ", which ", describeAccessor(other), " ", did,
       " on line ", other.line, ", with no barrier between",
       by.warp == other.warp ? " (within a warp, bar.warp.sync is enough)"
                             : "");
}

[[noreturn]] static void failInFlight(const Accessor &by, const char *does,
                                      uint32_t address, const Accessor &other) {
  fail(Status::LaunchFailed, "missing cp.async wait: ", describeAccessor(by),
       " ", does, " shared byte ", address, " while the copy that ",
       describeAccessor(other), " began on line ", other.line,
       " is in flight; that thread must wait for it, and others need a barrier "
       "after the wait");
}

bool SharedMemory::followsWrite(const Cell &cell, const Accessor &by) const {
  const Accessor &writer = cell.writer;
  return (writer.warp == by.warp && writer.lane == by.lane) ||
         (writer.strong && by.strong) ||
         cell.writeTime < known[by.warp][writer.warp];
}

void SharedMemory::checkReadAfterWrite(const Cell &cell, uint32_t address,
                                       const Accessor &by) const {
  // Another warp's copy may look finished or in flight, by the order in which
  // warps ran. It is a fault either way.
  if (cell.writeTime == kInFlight)
    failInFlight(by, "reads", address, cell.writer);
  if (!followsWrite(cell, by))
    failRace(by, "reads", address, cell.writer, "wrote");
}

void SharedMemory::checkWriteAfterWrite(const Cell &cell, uint32_t address,
                                        const Accessor &by, bool sameValue,
                                        bool asynchronous) const {
  // Threads that hold copies of one value may all store it.
  if (cell.writeTime == kInFlight && !(sameValue && asynchronous))
    failInFlight(by, "writes", address, cell.writer);
  if (!sameValue && !followsWrite(cell, by))
    failRace(by, "writes", address, cell.writer, "wrote differently");
}

void SharedMemory::checkWriteAfterReads(const Cell &cell, uint32_t address,
                                        const Accessor &by) const {
  for (uint32_t rest = cell.readerWarps; rest; rest &= rest - 1) {
    unsigned warp = std::countr_zero(rest);
    uint32_t time = ordersSomeWarps
                        ? readTimes[cellIndex(address) * warps + warp]
                        : cell.readTime;
    if (time < known[by.warp][warp])
      continue;
    Accessor reader = cell.reader;
    if (reader.warp != warp) {
      reader.warp = warp;
      reader.lane = Accessor::kWholeWarp;
    }
    if (warp != by.warp ||
        (reader.lane != by.lane && reader.lane != Accessor::kWholeWarp))
      failRace(by, "overwrites", address, reader, "read");
  }
}

void SharedMemory::write(uint32_t address, const uint8_t *data, unsigned bytes,
                         const Accessor &by, bool asynchronous) {
  unsigned step = splitFor(address, bytes);
  for (unsigned offset = 0; offset < bytes; offset += step) {
    uint32_t at = address + offset;
    Cell &cell = cells[cellIndex(at)];
    if (cell.writeTime >= barrierTime)
      checkWriteAfterWrite(cell, at, by,
                           std::memcmp(&values[at], data + offset, step) == 0,
                           asynchronous);
    if (cell.readTime >= barrierTime)
      checkWriteAfterReads(cell, at, by);
    cell.writeTime = asynchronous ? kInFlight : now;
    cell.writer = by;
    cell.readTime = 0;
  }
  if (bytes == 16) {
    steps[address / 16] = 16;
    std::memcpy(&values[address], data, 16);
  } else {
    std::memcpy(&values[address], data, bytes);
  }
}

void SharedMemory::finishCopy(uint32_t address, unsigned bytes, unsigned warp,
                              unsigned lane) {
  unsigned step = splitFor(address, bytes);
  for (uint32_t at = address; at < address + bytes; at += step) {
    Cell &cell = cells[cellIndex(at)];
    if (cell.writeTime != kInFlight)
      continue;
    cell.writeTime = now;
    cell.writer.warp = warp;
    cell.writer.lane = lane;
  }
}

void SharedMemory::release(unsigned warp, WarpTimes &times) {
  syncWarp(warp);
  for (unsigned other = 0; other < warps; ++other)
    times[other] = std::max(times[other], known[warp][other]);
}

void SharedMemory::acquire(unsigned warp, const WarpTimes &times) {
  for (unsigned other = 0; other < warps; ++other)
    known[warp][other] = std::max(known[warp][other], times[other]);
}

void SharedMemory::publish(unsigned warp) {
  for (unsigned other = 0; other < warps; ++other)
    published[other] = std::max(
        published[other], other == warp ? fenced[warp] : known[warp][other]);
}

/// A wavefront serves one 128-byte line of banks, cut into `slots` units. Lanes
/// that ask for the same unit share it.
static unsigned countPhaseConflicts(const uint32_t *addresses, Mask lanes,
                                    unsigned shift, unsigned slots) {
  uint32_t units[kLanes][kLanes];
  uint8_t depths[kLanes] = {};
  unsigned deepest = 1;
  for (; lanes; lanes &= lanes - 1) {
    uint32_t unit = addresses[std::countr_zero(lanes)] >> shift;
    unsigned slot = unit & (slots - 1), depth = depths[slot], i = 0;
    while (i < depth && units[slot][i] != unit)
      ++i;
    if (i == depth) {
      units[slot][depths[slot]++] = unit;
      deepest = std::max(deepest, depth + 1);
    }
  }
  return deepest - 1;
}

unsigned countBankConflicts(const uint32_t *addresses, Mask lanes,
                            unsigned bytes) {
  unsigned shift = std::countr_zero(std::max(bytes, 4U));
  unsigned slots = 128 >> shift; // Also the number of lanes served together.
  Mask phase = kAllLanes >> (kLanes - slots);
  unsigned conflicts = 0;
  for (unsigned first = 0; first < kLanes; first += slots) {
    Mask served = lanes >> first & phase, touched = 0;
    if (!served)
      continue;
    for (unsigned i = 0; i < slots; ++i)
      touched |= 1U << (addresses[first + i] >> shift & (slots - 1));
    if (touched != phase)
      conflicts += countPhaseConflicts(addresses + first, served, shift, slots);
  }
  return conflicts;
}

} // namespace lowp::sim
