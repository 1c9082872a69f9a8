//===- Device.h - Kernels on a GPU, the simulator or a CPU ------*- C++ -*-===//

#ifndef LOWP_LIB_CAPI_DEVICE_H
#define LOWP_LIB_CAPI_DEVICE_H

#include "Executor.h"

namespace lowp::capi {

/// A compiled module on a device. Devices stay open until the process ends.
struct LoadedModule {
  std::shared_ptr<const LowpDescriptor> descriptor;
  const LowpDevice *device = nullptr;
  bool isSimulated = false, isOnCpu = false;
  std::unique_ptr<LowpModule, decltype(&lowpUnload)> module{nullptr,
                                                            lowpUnload};
};

/// This processor, or the first GPU of the target's make, or null.
const LowpDevice *findDevice(llvm::StringRef target);

/// What some calls in a row did.
struct Measurement {
  /// The schedules that one launches.
  std::string schedules;
  /// The mean, without copies to and from the device.
  double seconds = 0;
};

/// `executor` is on a device. There is a call for each of `weights`, and all
/// but the first are timed.
LowpStatus measure(const Executor &executor, llvm::ArrayRef<Array> arrays,
                   llvm::ArrayRef<const LowpWeights *> weights,
                   Measurement &measurement, Log log);

/// Calls the module's only function, moving arrays to the device and back.
std::unique_ptr<Executor> makeDeviceExecutor(LoadedModule loaded);

} // namespace lowp::capi

#endif // LOWP_LIB_CAPI_DEVICE_H
