//===- Extension.cpp - The functions of Simulator.h -----------------------===//

#include "DeviceState.h"

namespace lowp::sim {

template <typename Body>
static int withState(Body body) noexcept {
  return callOn(getDeviceState(), body);
}

static const LaunchStats &findLaunch(const DeviceState &state, size_t index) {
  if (index >= state.launches.size())
    fail(Status::InvalidValue, "there is no launch ", index, " among ",
         state.launches.size());
  return state.launches[index];
}

extern "C" int lowpSimSetOption(const char *name, const char *value) {
  return withState([&](DeviceState &state) {
    state.setOption(&output(name), &output(value));
  });
}

extern "C" void lowpSimResetOptions() {
  withState([](DeviceState &state) { state.resetOptions(); });
}

extern "C" size_t lowpSimLaunchCount() {
  size_t count = 0;
  withState([&](DeviceState &state) { count = state.launches.size(); });
  return count;
}

extern "C" int lowpSimGetLaunch(size_t index, LowpSimLaunch *launch) {
  return withState([&](DeviceState &state) {
    const LaunchStats &stats = findLaunch(state, index);
    output(launch) = static_cast<const LowpSimLaunch &>(stats);
    launch->name = stats.kernelName.c_str();
  });
}

extern "C" int lowpSimGetForm(size_t launch, size_t index, const char **form,
                              uint64_t *count) {
  return withState([&](DeviceState &state) {
    const auto &forms = findLaunch(state, launch).formCounts;
    if (index >= forms.size())
      fail(Status::InvalidValue, "there is no form ", index, " among ",
           forms.size());
    output(form) = forms[index].first.c_str();
    output(count) = forms[index].second;
  });
}

extern "C" void lowpSimClearLaunches() {
  withState([](DeviceState &state) { state.launches.clear(); });
}

extern "C" int lowpSimGetWritten(uint64_t address, size_t bytes,
                                 uint8_t *mask) {
  return withState([&](DeviceState &state) {
    if (!bytes)
      return;
    const Allocation &allocation = state.findBytes(address, bytes);
    uint8_t *next = &output(mask);
    uint64_t first = address - allocation.base;
    for (uint64_t at = first; at < first + bytes; ++at)
      *next++ = allocation.written[at / 8] >> at % 8 & 1;
  });
}

extern "C" int lowpSimClearWritten(uint64_t address, size_t bytes) {
  return withState([&](DeviceState &state) {
    if (!bytes)
      return;
    Allocation &allocation = state.findBytes(address, bytes);
    uint64_t first = address - allocation.base;
    // Only pages that are already in use get written.
    for (uint64_t at = first; at < first + bytes; ++at) {
      if (allocation.written[at / 8])
        allocation.written[at / 8] &= ~(1U << at % 8);
      else
        at |= 7;
    }
  });
}

} // namespace lowp::sim
