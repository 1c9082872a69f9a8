//===- Cpu.cpp - This processor as a device -------------------------------===//

#include "Cpu.h"

#include "Error.h"
#include "FloatMode.h"
#include "OpenMP.h"
#include "lowp/Target/Cpus.h"

#include <atomic>
#include <bit>
#include <cstdlib>
#include <cstring>
#include <fstream>
#include <memory>
#include <sys/mman.h>

using namespace lowp::runtime;

static std::string readProcessorName() {
  std::ifstream file("/proc/cpuinfo");
  for (std::string line; std::getline(file, line);)
    if (const size_t colon = line.find(": ");
        line.starts_with("model name") && colon != std::string::npos)
      return line.substr(colon + 2);
  return "this processor";
}

/// Weights that are streamed from small pages miss the TLB at each one.
static int allocateOnHost(Address *address, size_t bytes) {
  constexpr size_t kUsualAlignment = 256, kHugePage = size_t{1} << 21;
  const bool isHuge = bytes >= 2 * kHugePage;
  void *memory = nullptr;
  if (posix_memalign(&memory, isHuge ? kHugePage : kUsualAlignment, bytes) != 0)
    return kCudaOutOfMemory;
  if (isHuge)
    madvise(memory, bytes, MADV_HUGEPAGE);
  *address = toAddress(memory);
  return 0;
}

Driver lowp::runtime::makeCpuDriver() {
  static int context = 0;
  auto succeed = [](auto...) { return 0; };
  auto giveContext = [](Handle *handle, auto...) {
    *handle = &context;
    return 0;
  };
  Driver driver;
  driver.isCpu = true;
  driver.cuDeviceGetCount = [](int *count) {
    *count = 1;
    return 0;
  };
  driver.cuDeviceGet = succeed;
  driver.cuDeviceGetName = [](char *name, int room, int) {
    readProcessorName().copy(name, room);
    return 0;
  };
  driver.cuDevicePrimaryCtxRetain = giveContext;
  driver.cuDevicePrimaryCtxRelease_v2 = succeed;
  driver.cuCtxGetCurrent = giveContext;
  driver.cuMemAlloc_v2 = allocateOnHost;
  driver.cuMemFree_v2 = [](Address address) {
    std::free(std::bit_cast<void *>(address));
    return 0;
  };
  driver.cuMemcpyHtoD_v2 = [](Address to, const void *from, size_t bytes) {
    std::memcpy(std::bit_cast<void *>(to), from, bytes);
    return 0;
  };
  driver.cuMemcpyDtoH_v2 = [](void *to, Address from, size_t bytes) {
    std::memcpy(to, std::bit_cast<void *>(from), bytes);
    return 0;
  };
  driver.cuMemsetD8Async = [](Address to, unsigned char value, size_t bytes,
                              Handle) {
    std::memset(std::bit_cast<void *>(to), value, bytes);
    return 0;
  };
  driver.cuStreamCreate = giveContext;
  driver.cuStreamDestroy_v2 = succeed;
  driver.cuStreamSynchronize = succeed;
  return driver;
}

LowpStatus lowp::runtime::loadOnCpu(LowpModule &module) {
  // Host code splits sums by this, so it must not follow the threads.
  constexpr int kNominalCores = 8;
  const char *target = module.descriptor.target;
  const LowpDevice &device = module.device;
  const CpuInfo *cpu = lookupCpu(target);
  if (!cpu || !device.driver->isCpu)
    return fail(LOWP_INCOMPATIBLE, "the module is for ", target,
                ", but the device is ", cpu ? "not a CPU" : "a CPU",
                cpu ? "; open LOWP_DEVICE_CPU" : "; compile for cpu");
  if (const std::string_view lacking = findLacking(*cpu); !lacking.empty())
    return fail(LOWP_INCOMPATIBLE, "the module is for ", target, ", but ",
                device.name, " lacks ", lacking, "; compile for ",
                hostCpu().name);
  module.smCount = kNominalCores;
  if (!device.parallelFor)
    module.loadNote = whyOneThread();
  return LOWP_OK;
}

namespace {

/// A launch, as tasks of `share` neighbouring blocks.
struct Grid {
  LowpCpuKernel *kernel;
  const int64_t *arguments;
  int64_t blocks, share, scratchBytes;
  std::atomic<LowpStatus> status = LOWP_OK;
};

} // namespace

/// A thread keeps the largest that it has needed. Null if there is no room.
static int32_t *getScratch(int64_t bytes) {
  constexpr int64_t kLine = 64;
  thread_local std::unique_ptr<void, decltype(&std::free)> memory(nullptr,
                                                                  std::free);
  thread_local int64_t room = 0;
  if (room < bytes || !memory) {
    room = (bytes / kLine + 1) * kLine;
    memory.reset(std::aligned_alloc(kLine, room));
  }
  return static_cast<int32_t *>(memory.get());
}

static void runTask(void *context, int64_t task) {
  Grid &grid = *static_cast<Grid *>(context);
  int32_t *scratch = getScratch(grid.scratchBytes);
  if (!scratch) {
    grid.status = LOWP_OUT_OF_MEMORY;
    return;
  }
  const DefaultFloatScope scope;
  *scratch = 0;
  const int64_t end = std::min((task + 1) * grid.share, grid.blocks);
  for (int64_t block = task * grid.share; block < end; ++block)
    grid.kernel(grid.arguments, static_cast<int32_t>(block), scratch);
  if (*scratch != 0)
    grid.status = LOWP_DEVICE_ERROR;
}

LowpStatus lowp::runtime::launchOnCpu(const LowpModule &module, int64_t kernel,
                                      int64_t blocks,
                                      const int64_t *arguments) {
  constexpr int64_t kMostTasks = 512;
  const LowpKernel &described = module.descriptor.kernels[kernel];
  Grid grid{
      static_cast<LowpCpuKernel *const *>(module.descriptor.cubin.data)[kernel],
      arguments, blocks, (blocks + kMostTasks - 1) / kMostTasks,
      described.sharedBytes};
  const int64_t tasks = (blocks + grid.share - 1) / grid.share;
  const LowpDevice &device = module.device;
  if (tasks == 1)
    runTask(&grid, 0);
  else
    (device.parallelFor ? device.parallelFor : runInOpenMP)(
        device.parallelUser, tasks, runTask, &grid);
  if (grid.status == LOWP_OK)
    return LOWP_OK;
  return fail(grid.status, "cannot run kernel ", described.name, ": ",
              grid.status == LOWP_DEVICE_ERROR
                  ? "it hit a trap, since a cf.assert failed"
                  : "there is no memory for its scratch");
}
