//===- SharedMemory.cpp - A block's shared memory and its races -----------===//

#include "SharedMemory.h"

#include "Fault.h"

#include <algorithm>
#include <bit>
#include <cstdio>
#include <cstring>

namespace lowp::sim {

SharedMemory::SharedMemory(uint32_t size, Clocks &clocks, bool ordersSomeWarps,
                           bool strict)
    : byteCount(size), clocks(clocks), agents(clocks.readers()),
      ordersSomeWarps(ordersSomeWarps), strict(strict), values(size),
      steps((size + 15) / 16, 16), cells(16 * steps.size()),
      readTimes(ordersSomeWarps ? 16 * steps.size() * agents : 0),
      asyncReads(steps.size()) {}

void SharedMemory::startBlock() {
  std::ranges::fill(values, 0xFF);
  std::ranges::fill(steps, 16);
  std::fill_n(&cells[0], steps.size(), Cell{});
  published.clear();
  barrierTime = 1;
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
      std::copy_n(&readTimes[from * agents], agents, &readTimes[to * agents]);
  }
  steps[start / 16] = step;
}

void SharedMemory::failRace(const Accessor &by, const char *does,
                            uint32_t address, const Accessor &other,
                            const char *did) const {
  fail(Status::LaunchFailed,
       "shared-memory race: ", clocks.describe(by.agent, by.lane), " ", does,
       " byte ", address, ", which ", clocks.describe(other.agent, other.lane),
       " ", did, " on line ", other.line,
       clocks.isPipe(other.agent)
           ? ", with no wait for its tcgen05.commit between"
           : ", with no barrier between",
       by.agent == other.agent ? " (within a warp, bar.warp.sync is enough)"
                               : "");
}

void SharedMemory::failInFlight(const Accessor &by, const char *does,
                                uint32_t address, const Accessor &other) const {
  bool isBulk = other.kind == Accessor::Bulk;
  fail(Status::LaunchFailed,
       isBulk ? "shared-memory race: " : "missing cp.async wait: ",
       clocks.describe(by.agent, by.lane), " ", does, " shared byte ", address,
       " while the copy that ", clocks.describe(other.agent, other.lane),
       " began on line ", other.line, " is in flight; ",
       isBulk ? "a wait on the copy's mbarrier must come first"
              : "that thread must wait for it, and others need a barrier "
                "after the wait");
}

bool SharedMemory::followsWrite(const Cell &cell, const Accessor &by) const {
  const Accessor &writer = cell.writer;
  return (writer.agent == by.agent && writer.lane == by.lane) ||
         (writer.kind == Accessor::Strong && by.kind == Accessor::Strong) ||
         clocks.knows(by.agent, writer.agent, cell.writeTime);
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

void SharedMemory::checkAsyncRead(uint32_t address, const Accessor &by,
                                  const Clock &known) {
  for (uint32_t at = address; at < address + 16; at += steps[address / 16]) {
    const Cell &cell = cells[cellIndex(at)];
    const Accessor &writer = cell.writer;
    if (isReadyForProxy(cell, known))
      continue;
    if (cell.writeTime == kInFlight)
      failInFlight(by, "reads", at, writer);
    if (cell.writeTime >= known[writer.agent].over &&
        (writer.agent != by.agent || writer.lane != by.lane))
      failRace(by, "reads", at, writer, "wrote");

    bool onlyWarns = writer.kind == Accessor::Copy && !strict;
    if (onlyWarns && std::exchange(hasWarned, true))
      continue;
    std::string message = concat(
        "missing fence.proxy.async: line ", by.line, " reads shared byte ", at,
        " asynchronously, which ", clocks.describe(writer.agent, writer.lane),
        " wrote on line ", writer.line, ", with no such fence between");
    if (!onlyWarns)
      throw Fault(Status::LaunchFailed, message);
    std::fprintf(stderr, "lowp simulator: warning: %s\n", message.c_str());
  }
}

[[gnu::always_inline]] inline void
SharedMemory::checkWriteAfterReads(const Cell &cell, uint32_t address,
                                   const Accessor &by) const {
  for (uint64_t rest = cell.readers; rest; rest &= rest - 1) {
    for (unsigned agent = std::countr_zero(rest); agent < agents; agent += 64) {
      uint32_t time = ordersSomeWarps
                          ? readTimes[cellIndex(address) * agents + agent]
                          : cell.readTime;
      if (!time || clocks.knows(by.agent, agent, time))
        continue;
      Accessor reader = cell.reader;
      if (reader.agent != agent) {
        reader.agent = agent;
        reader.lane = Accessor::kWholeWarp;
      }
      if (agent != by.agent ||
          (reader.lane != by.lane && reader.lane != Accessor::kWholeWarp))
        failRace(by, "overwrites", address, reader, "read");
    }
  }
}

[[gnu::always_inline]] inline void SharedMemory::noteWrite(uint32_t address,
                                                           const uint8_t *data,
                                                           unsigned bytes,
                                                           const Accessor &by) {
  if (const AsyncReads &reads = asyncReads[address / 16]; reads.count)
    fail(Status::LaunchFailed,
         "shared-memory race: ", clocks.describe(by.agent, by.lane),
         " overwrites byte ", address,
         ", which the wgmma or bulk store on line ", reads.line,
         " still reads; the write must follow its wait_group");
  unsigned step = splitFor(address, bytes);
  for (unsigned offset = 0; offset < bytes; offset += step) {
    uint32_t at = address + offset;
    Cell &cell = cells[cellIndex(at)];
    // Threads that hold copies of one value may all store it.
    auto isSame = [&] {
      return by.kind != Accessor::Bulk && cell.writer.kind != Accessor::Bulk &&
             std::memcmp(&values[at], data + offset, step) == 0;
    };
    if (cell.writeTime == kInFlight) {
      if (by.kind != Accessor::Copy || !isSame())
        failInFlight(by, "writes", at, cell.writer);
    } else if (cell.writeTime >= barrierTime && !followsWrite(cell, by) &&
               !isSame()) {
      failRace(by, "writes", at, cell.writer, "wrote differently");
    }
    if (cell.readTime >= barrierTime)
      checkWriteAfterReads(cell, at, by);
    cell.writeTime = by.kind >= Accessor::Copy ? kInFlight : clocks.now();
    cell.writer = by;
    cell.readTime = 0;
  }
  if (bytes == 16)
    steps[address / 16] = 16;
}

void SharedMemory::write(uint32_t address, const uint8_t *data, unsigned bytes,
                         const Accessor &by) {
  noteWrite(address, data, bytes, by);
  if (bytes == 16)
    std::memcpy(&values[address], data, 16);
  else
    std::memcpy(&values[address], data, bytes);
}

void SharedMemory::writeBulk(uint32_t address, const uint8_t *data,
                             uint32_t bytes, const Accessor &by) {
  for (uint32_t offset = 0; offset < bytes; offset += 16)
    noteWrite(address + offset, data + offset, 16, by);
  std::copy_n(data, bytes, values.data() + address);
}

void SharedMemory::finishCopy(uint32_t address, uint32_t bytes, unsigned agent,
                              unsigned lane) {
  if (bytes && bytes < 16)
    splitFor(address, bytes);
  for (uint32_t at = address; at < address + bytes; at += steps[at / 16]) {
    Cell &cell = cells[cellIndex(at)];
    if (cell.writeTime != kInFlight)
      continue;
    cell.writeTime = clocks.now();
    cell.writer.agent = agent;
    cell.writer.lane = lane;
  }
}

} // namespace lowp::sim
