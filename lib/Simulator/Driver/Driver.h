//===- Driver.h - The state behind the driver API -------------------------===//
//
// All contexts share the device's memory.
//
//===----------------------------------------------------------------------===//

#ifndef LOWP_LIB_SIMULATOR_DRIVER_DRIVER_H
#define LOWP_LIB_SIMULATOR_DRIVER_DRIVER_H

#include "../DeviceState.h"
#include "../Launch.h"

#include <set>

namespace lowp::sim {

struct Module {
  std::string text;
  Ptx ptx;
  GlobalAddresses globals;
  /// What the `.target` names.
  const Device *device = nullptr;
};

struct LoadedFunction {
  Handle module;
  const Function *function;
  /// Decoded when first needed.
  std::optional<Kernel> kernel;
  std::optional<uint32_t> maxDynamicSharedBytes;
  bool allowsLargeClusters = false;
};

struct Driver : DeviceState {
  static constexpr Handle kPrimaryContext = kFirstHandle;

  /// What device queries describe.
  const Device &device() const {
    return options.device ? *options.device : *latestModuleDevice;
  }
  uint64_t totalMemory() const override;

  void checkInitialized() const;
  void checkContext() const;
  void setOption(std::string_view name, std::string_view value) override {
    options.set(name, value);
  }
  void resetOptions() override { options = {}; }

  bool initialized = false;
  Options options;
  const Device *latestModuleDevice = findDeviceFor(0);
  unsigned primaryRetains = 0;
  std::set<Handle> contexts{kPrimaryContext};
  std::set<void *> hostAllocations;
  std::map<Handle, Module> modules;
  std::map<Handle, LoadedFunction> functions;
};

Driver &getDriver();
Module &findModule(Driver &driver, Handle module);
/// The device that a module runs on under the current options.
const Device &playedDevice(const Driver &driver, const Module &module);

template <typename Body>
int call(Body body) noexcept {
  return callOn(getDriver(), body);
}

/// For calls that need cuInit first.
template <typename Body>
int callInitialized(Body body) noexcept {
  return call([&](Driver &driver) {
    driver.checkInitialized();
    body(driver);
  });
}

/// For calls that need a current context.
template <typename Body>
int callInContext(Body body) noexcept {
  return call([&](Driver &driver) {
    driver.checkContext();
    body(driver);
  });
}

} // namespace lowp::sim

#endif // LOWP_LIB_SIMULATOR_DRIVER_DRIVER_H
