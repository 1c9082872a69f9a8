//===- Placement.cpp - Opens devices, and loads modules on them -----------===//

#include "Device.h"

#include "lowp/Target/Hsaco.h"
#include "lowp/Target/Targets.h"

#include <mutex>

using namespace mlir;
using namespace lowp;
using namespace lowp::capi;

namespace {
/// The first device of a kind, or why there is none.
struct OpenedDevice {
  explicit OpenedDevice(LowpDeviceKind kind) {
    if (lowpOpenDevice(kind, 0, &device) != LOWP_OK)
      problem = lowpLastError();
  }

  LowpDevice *device = nullptr;
  std::string problem;
};
} // namespace

template <LowpDeviceKind Kind>
static const OpenedDevice &getDevice() {
  static const OpenedDevice opened(Kind);
  return opened;
}

static const OpenedDevice &getGpu(bool isAmd) {
  return isAmd ? getDevice<LOWP_DEVICE_AMD_GPU>()
               : getDevice<LOWP_DEVICE_GPU>();
}

static const OpenedDevice &getSimulator(bool isAmd) {
  return isAmd ? getDevice<LOWP_DEVICE_AMD_SIMULATOR>()
               : getDevice<LOWP_DEVICE_SIMULATOR>();
}

const LowpDevice *capi::findDevice(StringRef target) {
  return lookupCpu(target) ? getDevice<LOWP_DEVICE_CPU>().device
                           : getGpu(lookupTarget(target)->isAmd()).device;
}

const char *lowpDefaultTarget() {
  for (const bool isAmd : {false, true})
    if (const TargetInfo *target =
            chooseTarget(lowpDeviceArchitecture(getGpu(isAmd).device));
        target && (!isAmd || canLinkCodeObjects()))
      return target->name.data();
  return "cpu";
}

LowpStatus capi::refuseWithoutGpu(bool isAmd, Log log) {
  return log.fail(LOWP_NO_DEVICE, "cannot use a GPU: " + getGpu(isAmd).problem);
}

static LowpStatus loadOnDevice(const LowpDevice *device, LoadedModule &loaded) {
  // The simulator answers for the architecture of the module loaded last.
  static std::mutex mutex;
  const std::scoped_lock lock(mutex);
  LowpModule *module = nullptr;
  LOWP_TRY(lowpLoad(device, loaded.descriptor.get(), &module));
  loaded.device = device;
  loaded.module.reset(module);
  return LOWP_OK;
}

LowpStatus capi::placeOnGpu(const LowpDevice *gpu, bool isAmd,
                            LowpPlacement placement, LoadedModule &loaded,
                            Log log) {
  if (gpu) {
    const LowpStatus status = loadOnDevice(gpu, loaded);
    if (status == LOWP_OK && *lowpLoadNote(loaded.module.get()))
      log.add(LOWP_WARNING, lowpLoadNote(loaded.module.get()));
    if (status != LOWP_INCOMPATIBLE || placement == LOWP_ON_GPU)
      return log.check(status);
    log.add(LOWP_REMARK,
            Twine("this runs on the simulator: ") + lowpLastError());
  }
  if (!getSimulator(isAmd).device)
    return log.fail(LOWP_NO_DEVICE, getSimulator(isAmd).problem);
  loaded.isSimulated = true;
  return log.check(loadOnDevice(getSimulator(isAmd).device, loaded));
}

LowpStatus capi::placeOnCpu(LoadedModule &loaded, Log log) {
  loaded.isOnCpu = true;
  LOWP_TRY(
      log.check(loadOnDevice(getDevice<LOWP_DEVICE_CPU>().device, loaded)));
  if (*lowpLoadNote(loaded.module.get()))
    log.add(LOWP_WARNING, lowpLoadNote(loaded.module.get()));
  return LOWP_OK;
}
