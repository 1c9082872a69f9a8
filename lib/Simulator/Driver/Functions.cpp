//===- Functions.cpp - The attributes and launches of kernels -------------===//

#include "Driver.h"

#include <algorithm>
#include <cstring>

namespace lowp::sim {

namespace {

/// A function with what it needs to run.
struct Resolved {
  Resolved(Driver &driver, Handle handle)
      : loaded(find(driver, handle)), module(findModule(driver, loaded.module)),
        device(playedDevice(driver, module)),
        hostSimd(driver.options.hostSimd) {}

  static LoadedFunction &find(Driver &driver, Handle handle) {
    auto found = driver.functions.find(handle);
    if (found == driver.functions.end())
      fail(Status::InvalidHandle, Hex{handle}, " is not a loaded function");
    return found->second;
  }

  const Kernel &kernel() const {
    if (!loaded.kernel)
      loaded.kernel =
          decodeKernel(module.ptx, *loaded.function, module.globals, hostSimd);
    return *loaded.kernel;
  }

  /// A kernel that cannot be decoded fails at its launch, and not before.
  uint32_t staticSharedBytes() const {
    try {
      return kernel().staticSharedBytes;
    } catch (const Fault &) {
      return 0;
    }
  }

  uint32_t maxDynamicSharedBytes() const {
    return loaded.maxDynamicSharedBytes.value_or(kDefaultSharedBytes -
                                                 staticSharedBytes());
  }

  unsigned maxThreads() const {
    const Function &function = *loaded.function;
    Dim3 limit = function.requiredThreads.value_or(
        function.maxThreads.value_or(Dim3{kMaxBlockThreads, 1, 1}));
    return std::min<uint64_t>(volume(limit), kMaxBlockThreads);
  }

  LoadedFunction &loaded;
  const Module &module;
  const Device &device;
  bool hostSimd;
};

/// The values of CUfunction_attribute.
enum FunctionAttribute : uint8_t {
  MaxThreadsPerBlock = 0,
  SharedSizeBytes = 1,
  LocalSizeBytes = 3,
  NumRegs = 4,
  PtxVersion = 5,
  BinaryVersion = 6,
  MaxDynamicSharedSizeBytes = 8,
  PreferredSharedMemoryCarveout = 9,
};

} // namespace

static unsigned getFunctionAttribute(const Resolved &function, int attribute) {
  switch (attribute) {
  case MaxThreadsPerBlock:
    return function.maxThreads();
  case SharedSizeBytes:
    return function.staticSharedBytes();
  case LocalSizeBytes:
    return function.kernel().localBytes;
  case NumRegs: // Only ptxas knows. This is the kernel's .maxnreg, or 0.
    return function.loaded.function->maxRegisters;
  case PtxVersion:
    return function.module.ptx.sm;
  case BinaryVersion:
    return function.device.sm;
  case MaxDynamicSharedSizeBytes:
    return function.maxDynamicSharedBytes();
  default:
    fail(Status::InvalidValue, "the simulator has no function attribute ",
         attribute);
  }
}

extern "C" int cuFuncGetAttribute(int *value, int attribute, Handle function) {
  return callInitialized([&](Driver &driver) {
    output(value) = int(getFunctionAttribute({driver, function}, attribute));
  });
}

extern "C" int cuFuncSetAttribute(Handle handle, int attribute, int value) {
  return callInitialized([&](Driver &driver) {
    Resolved function(driver, handle);
    if (attribute == PreferredSharedMemoryCarveout)
      return;
    if (attribute != MaxDynamicSharedSizeBytes)
      fail(Status::InvalidValue, "function attribute ", attribute,
           " cannot be set");
    uint32_t most =
        function.device.maxSharedBytes - function.staticSharedBytes();
    if (uint32_t(value) > most)
      fail(Status::InvalidValue, "launch beyond the device's limits: kernel '",
           function.loaded.function->name, "' opts in to ", value,
           " bytes of dynamic shared memory, but ", function.device.target,
           " has room for ", most);
    function.loaded.maxDynamicSharedBytes = value;
  });
}

extern "C" int cuFuncSetCacheConfig(Handle function, int /*config*/) {
  return callInitialized(
      [&](Driver &driver) { Resolved::find(driver, function); });
}

/// Registers limit this only if the kernel has a .maxnreg.
extern "C" int
cuOccupancyMaxActiveBlocksPerMultiprocessor(int *blocks, Handle handle,
                                            int threads, size_t dynamicBytes) {
  return callInitialized([&](Driver &driver) {
    Resolved function(driver, handle);
    output(blocks) = 0;
    if (threads < 1 || unsigned(threads) > function.maxThreads() ||
        dynamicBytes > function.maxDynamicSharedBytes())
      return;
    const Device &device = function.device;
    unsigned lanes = (threads + kLanes - 1) / kLanes * kLanes;
    unsigned registers =
        std::clamp(function.loaded.function->maxRegisters, 1U, 255U);
    unsigned shared = function.staticSharedBytes() + dynamicBytes;
    *blocks =
        int(std::min({device.maxBlocksPerSm, device.maxThreadsPerSm / lanes,
                      65536 / (lanes * ((registers + 7) / 8 * 8)),
                      (device.maxSharedBytes + kReservedSharedBytes) /
                          (shared + kReservedSharedBytes)}));
  });
}

/// Arguments come as one pointer each, or in `extra` as a single buffer.
static std::vector<uint8_t> packArguments(const Kernel &kernel,
                                          void **arguments, void **extra) {
  std::vector<uint8_t> packed(kernel.parameterBytes);
  if (packed.empty())
    return packed;
  if (arguments && !extra) {
    for (auto [offset, bytes] : kernel.parameters)
      std::memcpy(packed.data() + offset,
                  &output(static_cast<const uint8_t *>(*arguments++)), bytes);
    return packed;
  }

  constexpr uintptr_t kBufferPointer = 1, kBufferSize = 2;
  const void *buffer = nullptr;
  size_t size = 0;
  for (; !arguments && extra && *extra; extra += 2) {
    if (reinterpret_cast<uintptr_t>(extra[0]) == kBufferPointer)
      buffer = extra[1];
    else if (reinterpret_cast<uintptr_t>(extra[0]) == kBufferSize)
      size = output(static_cast<const size_t *>(extra[1]));
  }
  if (!buffer || size < packed.size())
    fail(Status::InvalidValue, "kernel '", kernel.function->name, "' needs ",
         kernel.parameters.size(), " arguments of ", packed.size(),
         " bytes in all, in either kernelParams or extra");
  std::memcpy(packed.data(), buffer, packed.size());
  return packed;
}

extern "C" int cuLaunchKernel(Handle handle, unsigned gridX, unsigned gridY,
                              unsigned gridZ, unsigned blockX, unsigned blockY,
                              unsigned blockZ, unsigned sharedBytes,
                              Handle stream, void **arguments, void **extra) {
  return callInContext([&](Driver &driver) {
    driver.checkStream(stream);
    Resolved function(driver, handle);
    const Kernel &kernel = function.kernel();
    driver.launches.push_back(
        runLaunch({kernel, driver.memory, driver.options, function.device,
                   Dim3{gridX, gridY, gridZ}, Dim3{blockX, blockY, blockZ},
                   sharedBytes, function.maxDynamicSharedBytes(),
                   packArguments(kernel, arguments, extra)}));
  });
}

} // namespace lowp::sim
