//===- Extension.cpp - The functions of Simulator.h -----------------------===//

#include "Driver.h"

namespace lowp::sim {

static const LaunchStats &findLaunch(const Driver &driver, size_t index) {
  if (index >= driver.launches.size())
    fail(Status::InvalidValue, "there is no launch ", index, " among ",
         driver.launches.size());
  return driver.launches[index];
}

extern "C" int lowpSimSetOption(const char *name, const char *value) {
  return call([&](Driver &driver) {
    driver.options.set(&output(name), &output(value));
  });
}

extern "C" void lowpSimResetOptions() {
  call([](Driver &driver) { driver.options = {}; });
}

extern "C" size_t lowpSimLaunchCount() {
  size_t count = 0;
  call([&](Driver &driver) { count = driver.launches.size(); });
  return count;
}

extern "C" int lowpSimGetLaunch(size_t index, LowpSimLaunch *launch) {
  return call([&](Driver &driver) {
    const LaunchStats &stats = findLaunch(driver, index);
    output(launch) = static_cast<const LowpSimLaunch &>(stats);
    launch->name = stats.kernelName.c_str();
  });
}

extern "C" int lowpSimGetForm(size_t launch, size_t index, const char **form,
                              uint64_t *count) {
  return call([&](Driver &driver) {
    const auto &forms = findLaunch(driver, launch).formCounts;
    if (index >= forms.size())
      fail(Status::InvalidValue, "there is no form ", index, " among ",
           forms.size());
    output(form) = forms[index].first.c_str();
    output(count) = forms[index].second;
  });
}

extern "C" void lowpSimClearLaunches() {
  call([](Driver &driver) { driver.launches.clear(); });
}

extern "C" int lowpSimGetWritten(uint64_t address, size_t bytes,
                                 uint8_t *mask) {
  return call([&](Driver &driver) {
    if (!bytes)
      return;
    const Allocation &allocation = driver.findBytes(address, bytes);
    uint8_t *next = &output(mask);
    uint64_t first = address - allocation.base;
    for (uint64_t at = first; at < first + bytes; ++at)
      *next++ = allocation.written[at / 8] >> at % 8 & 1;
  });
}

extern "C" int lowpSimClearWritten(uint64_t address, size_t bytes) {
  return call([&](Driver &driver) {
    if (!bytes)
      return;
    Allocation &allocation = driver.findBytes(address, bytes);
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
