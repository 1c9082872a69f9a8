//===- DeviceState.h - What both simulators keep between calls ------------===//
//
// There is one device. One lock serialises the calls, and work on any stream is
// done by the time its call returns.
//
//===----------------------------------------------------------------------===//

#ifndef LOWP_LIB_SIMULATOR_DEVICESTATE_H
#define LOWP_LIB_SIMULATOR_DEVICESTATE_H

#include "Fault.h"
#include "GlobalMemory.h"
#include "Grid.h"

#include <deque>
#include <mutex>
#include <set>

namespace lowp::sim {

/// Handles are numbers that are never reused, so a stale one is caught.
using Handle = uint64_t;

struct DeviceState {
  /// `newHandle` gives only greater ones.
  static constexpr Handle kFirstHandle = 0x100;

  virtual ~DeviceState() = default;

  virtual void setOption(std::string_view name, std::string_view value) = 0;
  virtual void resetOptions() = 0;
  /// As the API that is played numbers it.
  virtual int codeOf(Status status) const { return int(status); }
  /// The host's, unless the device has less.
  virtual uint64_t totalMemory() const;

  uint64_t freeMemory() const;
  /// Fails if fewer bytes are free.
  uint64_t allocate(uint64_t bytes);
  /// The allocation that holds these bytes, which the caller named.
  Allocation &findBytes(uint64_t address, uint64_t bytes) const;

  Handle newHandle() { return lastHandle += 0x10; }
  void createStream(Handle *stream);
  void checkStream(Handle stream) const;
  void destroyStream(Handle stream);
  void createEvent(Handle *event);
  void checkEvent(Handle event) const;
  void destroyEvent(Handle event);

  std::mutex mutex;
  GlobalMemory memory;
  std::deque<LaunchStats> launches;

private:
  Handle lastHandle = kFirstHandle;
  std::set<Handle> streams, events;
};

/// Each library defines it.
DeviceState &getDeviceState();

void checkDeviceOrdinal(int ordinal);

/// Prints the exception being handled, keeps its text and returns its code.
int reportCurrentException() noexcept;

template <typename T>
T &output(T *pointer) {
  if (!pointer)
    fail(Status::InvalidValue, "a pointer argument is null");
  return *pointer;
}

/// Runs `body(state)` under the lock. No exception gets out.
template <typename State, typename Body>
int callOn(State &state, Body body) noexcept {
  try {
    std::scoped_lock lock(state.mutex);
    body(state);
    return 0;
  } catch (...) {
    return reportCurrentException();
  }
}

} // namespace lowp::sim

#endif // LOWP_LIB_SIMULATOR_DEVICESTATE_H
