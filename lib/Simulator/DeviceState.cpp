//===- DeviceState.cpp - What both simulators keep between calls ----------===//

#include "DeviceState.h"

#include <algorithm>
#include <cstdio>
#include <unistd.h>

namespace lowp::sim {

static thread_local std::string lastError;

int reportCurrentException() noexcept {
  Status status = Status::Unknown;
  try {
    throw;
  } catch (const Fault &fault) {
    status = fault.status;
    lastError = fault.message;
  } catch (const std::bad_alloc &) {
    status = Status::OutOfMemory;
    lastError = "out of memory";
  } catch (const std::exception &exception) {
    lastError = exception.what();
  }
  std::fprintf(stderr, "lowp simulator: %s\n", lastError.c_str());
  return getDeviceState().codeOf(status);
}

extern "C" const char *lowpSimLastError() { return lastError.c_str(); }

void checkDeviceOrdinal(int ordinal) {
  if (ordinal != 0)
    fail(Status::InvalidDevice, "there is no device ", ordinal,
         "; the simulator has only device 0");
}

uint64_t DeviceState::totalMemory() const {
  return uint64_t(sysconf(_SC_PHYS_PAGES)) * sysconf(_SC_PAGESIZE);
}

uint64_t DeviceState::freeMemory() const {
  uint64_t total = totalMemory();
  return total - std::min(total, memory.bytesInUse());
}

uint64_t DeviceState::allocate(uint64_t bytes) {
  if (uint64_t free = freeMemory(); bytes > free)
    fail(Status::OutOfMemory, "out of memory: ", bytes,
         " bytes were requested, and ", free, " are free");
  return memory.allocate(bytes);
}

Allocation &DeviceState::findBytes(uint64_t address, uint64_t bytes) const {
  Allocation *allocation = memory.find(address, bytes);
  if (!allocation)
    fail(Status::InvalidValue,
         "out-of-bounds device range: ", memory.describeMiss(address, bytes));
  return *allocation;
}

void DeviceState::createStream(Handle *stream) {
  streams.insert(output(stream) = newHandle());
}

void DeviceState::checkStream(Handle stream) const {
  constexpr Handle kLastDefaultStream = 2; // Null, legacy and per-thread.
  if (stream > kLastDefaultStream && !streams.contains(stream))
    fail(Status::InvalidHandle, Hex{stream}, " is not a stream");
}

void DeviceState::destroyStream(Handle stream) {
  if (!streams.erase(stream))
    fail(Status::InvalidHandle, Hex{stream}, " is not a created stream");
}

void DeviceState::createEvent(Handle *event) {
  events.insert(output(event) = newHandle());
}

void DeviceState::checkEvent(Handle event) const {
  if (!events.contains(event))
    fail(Status::InvalidHandle, Hex{event}, " is not an event");
}

void DeviceState::destroyEvent(Handle event) {
  checkEvent(event);
  events.erase(event);
}

} // namespace lowp::sim
