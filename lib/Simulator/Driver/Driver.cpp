//===- Driver.cpp - Start-up, errors and the device's properties ----------===//

#include "Driver.h"

#include <algorithm>
#include <cstdio>

namespace lowp::sim {

Driver &getDriver() {
  // Never destroyed, since callers may free things from their own destructors.
  static auto *driver = new Driver;
  return *driver;
}

DeviceState &getDeviceState() { return getDriver(); }

void Driver::checkInitialized() const {
  if (!initialized)
    fail(Status::NotInitialized, "the driver is not initialized; call cuInit");
}

uint64_t Driver::totalMemory() const {
  return std::min(DeviceState::totalMemory(), uint64_t(device().memoryGiB)
                                                  << 30);
}

namespace {
struct StatusText {
  Status status;
  const char *name, *description;
};
} // namespace

static int describeStatus(int status, const char *StatusText::*field,
                          const char **text) {
  static constexpr StatusText kTexts[] = {
      {Status::Success, "CUDA_SUCCESS", "no error"},
      {Status::InvalidValue, "CUDA_ERROR_INVALID_VALUE", "invalid argument"},
      {Status::OutOfMemory, "CUDA_ERROR_OUT_OF_MEMORY", "out of memory"},
      {Status::NotInitialized, "CUDA_ERROR_NOT_INITIALIZED",
       "cuInit has not been called"},
      {Status::InvalidDevice, "CUDA_ERROR_INVALID_DEVICE", "no such device"},
      {Status::InvalidImage, "CUDA_ERROR_INVALID_IMAGE",
       "the module is not PTX text"},
      {Status::InvalidContext, "CUDA_ERROR_INVALID_CONTEXT",
       "no valid context"},
      {Status::NoBinaryForGpu, "CUDA_ERROR_NO_BINARY_FOR_GPU",
       "the module's target does not run on this device"},
      {Status::InvalidPtx, "CUDA_ERROR_INVALID_PTX", "the PTX is not valid"},
      {Status::UnsupportedPtxVersion, "CUDA_ERROR_UNSUPPORTED_PTX_VERSION",
       "the PTX version is too new"},
      {Status::FileNotFound, "CUDA_ERROR_FILE_NOT_FOUND", "file not found"},
      {Status::InvalidHandle, "CUDA_ERROR_INVALID_HANDLE", "invalid handle"},
      {Status::NotFound, "CUDA_ERROR_NOT_FOUND", "no symbol has that name"},
      {Status::IllegalAddress, "CUDA_ERROR_ILLEGAL_ADDRESS",
       "out-of-bounds access"},
      {Status::LaunchTimeout, "CUDA_ERROR_LAUNCH_TIMEOUT",
       "deadlock or endless loop"},
      {Status::Assert, "CUDA_ERROR_ASSERT", "a kernel's assertion failed"},
      {Status::IllegalInstruction, "CUDA_ERROR_ILLEGAL_INSTRUCTION",
       "unknown or misused instruction"},
      {Status::MisalignedAddress, "CUDA_ERROR_MISALIGNED_ADDRESS",
       "misaligned access"},
      {Status::LaunchFailed, "CUDA_ERROR_LAUNCH_FAILED",
       "shared-memory race, missing wait or trap"},
      {Status::NotSupported, "CUDA_ERROR_NOT_SUPPORTED",
       "the simulator does not support this"},
      {Status::InvalidClusterSize, "CUDA_ERROR_INVALID_CLUSTER_SIZE",
       "the cluster does not suit the kernel or the grid"},
      {Status::Unknown, "CUDA_ERROR_UNKNOWN", "unknown error"},
  };
  if (!text)
    return int(Status::InvalidValue);
  *text = nullptr;
  for (const StatusText &entry : kTexts)
    if (int(entry.status) == status)
      *text = entry.*field;
  return int(*text ? Status::Success : Status::InvalidValue);
}

extern "C" int cuGetErrorName(int status, const char **name) {
  return describeStatus(status, &StatusText::name, name);
}

extern "C" int cuGetErrorString(int status, const char **description) {
  return describeStatus(status, &StatusText::description, description);
}

extern "C" int cuInit(unsigned flags) {
  return call([&](Driver &driver) {
    if (flags)
      fail(Status::InvalidValue, "cuInit takes no flags");
    driver.initialized = true;
  });
}

extern "C" int cuDriverGetVersion(int *version) {
  return call([&](Driver &) { output(version) = 13000; });
}

extern "C" int cuDeviceGetCount(int *count) {
  return callInitialized([&](Driver &) { output(count) = 1; });
}

extern "C" int cuDeviceGet(int *device, int ordinal) {
  return callInitialized([&](Driver &) {
    checkDeviceOrdinal(ordinal);
    output(device) = 0;
  });
}

extern "C" int cuDeviceGetName(char *name, int size, int device) {
  return callInitialized([&](Driver &driver) {
    checkDeviceOrdinal(device);
    std::string text = concat("lowp simulator (", driver.device().target, ")");
    std::snprintf(&output(name), std::max(size, 0), "%s", text.c_str());
  });
}

extern "C" int cuDeviceTotalMem_v2(size_t *bytes, int device) {
  return callInitialized([&](Driver &driver) {
    checkDeviceOrdinal(device);
    output(bytes) = driver.totalMemory();
  });
}

/// By CUdevice_attribute. Clock rates and the like are left out, since the
/// simulator has no time.
static unsigned getDeviceAttribute(const Driver &driver, int attribute) {
  const Device &device = driver.device();
  switch (attribute) {
  case 1: // MAX_THREADS_PER_BLOCK
  case 2: // MAX_BLOCK_DIM_X
  case 3: // MAX_BLOCK_DIM_Y
    return kMaxBlockThreads;
  case 4: // MAX_BLOCK_DIM_Z
    return kMaxBlockZ;
  case 5: // MAX_GRID_DIM_X
    return kMaxGridX;
  case 6: // MAX_GRID_DIM_Y
  case 7: // MAX_GRID_DIM_Z
    return kMaxGridYZ;
  case 8: // MAX_SHARED_MEMORY_PER_BLOCK
    return kDefaultSharedBytes;
  case 9:  // TOTAL_CONSTANT_MEMORY
  case 12: // MAX_REGISTERS_PER_BLOCK
  case 82: // MAX_REGISTERS_PER_MULTIPROCESSOR
    return 65536;
  case 10: // WARP_SIZE
    return kLanes;
  case 16: // MULTIPROCESSOR_COUNT
    return driver.options.smCountOf(device);
  case 38: // L2_CACHE_SIZE
    return device.l2MiB << 20;
  case 39: // MAX_THREADS_PER_MULTIPROCESSOR
    return device.maxThreadsPerSm;
  case 75: // COMPUTE_CAPABILITY_MAJOR
    return device.sm / 10;
  case 76: // COMPUTE_CAPABILITY_MINOR
    return device.sm % 10;
  case 81: // MAX_SHARED_MEMORY_PER_MULTIPROCESSOR
    return device.maxSharedBytes + kReservedSharedBytes;
  case 97: // MAX_SHARED_MEMORY_PER_BLOCK_OPTIN
    return device.maxSharedBytes;
  case 106: // MAX_BLOCKS_PER_MULTIPROCESSOR
    return device.maxBlocksPerSm;
  case 111: // RESERVED_SHARED_MEMORY_PER_BLOCK
    return kReservedSharedBytes;
  case 18: // INTEGRATED
  case 19: // CAN_MAP_HOST_MEMORY
  case 20: // COMPUTE_MODE
  case 31: // CONCURRENT_KERNELS
  case 83: // MANAGED_MEMORY
  case 95: // COOPERATIVE_LAUNCH
    return 0;
  case 120: // CLUSTER_LAUNCH
  case 127: // TENSOR_MAP_ACCESS_SUPPORTED
    return device.sm >= 90;
  default:
    fail(Status::InvalidValue, "the simulator has no device attribute ",
         attribute);
  }
}

extern "C" int cuDeviceGetAttribute(int *value, int attribute, int device) {
  return callInitialized([&](Driver &driver) {
    checkDeviceOrdinal(device);
    output(value) = int(getDeviceAttribute(driver, attribute));
  });
}

} // namespace lowp::sim
