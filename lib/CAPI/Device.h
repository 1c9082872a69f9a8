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

LowpStatus refuseWithoutGpu(bool isAmd, Log log);

/// Takes the simulator if `gpu` is null or, where there is a choice, unfit.
LowpStatus placeOnGpu(const LowpDevice *gpu, bool isAmd,
                      LowpPlacement placement, LoadedModule &loaded, Log log);
LowpStatus placeOnCpu(LoadedModule &loaded, Log log);

/// Calls the module's only function, moving arrays to the device and back.
std::unique_ptr<KernelExecutor> makeDeviceExecutor(LoadedModule loaded);

} // namespace lowp::capi

#endif // LOWP_LIB_CAPI_DEVICE_H
