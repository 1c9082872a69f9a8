//===- DeviceExecutor.cpp - Calls kernels on arrays in host memory --------===//

#include "Device.h"

#include "llvm/Support/MemoryBuffer.h"

#include <atomic>
#include <chrono>
#include <unistd.h>

using namespace mlir;
using namespace lowp::capi;

using DeviceMemory = std::shared_ptr<void>;

static LowpStatus refuseBytes(int64_t bytes, Log log) {
  return log.fail(LOWP_OUT_OF_MEMORY,
                  "the problem is too large for memory: there is no room for "
                  "another " +
                      Twine(bytes >> 20) + " MiB");
}

static LowpStatus allocateOn(const LoadedModule &loaded, int64_t bytes,
                             DeviceMemory &memory, Log log) {
  if (bytes == 0)
    return LOWP_OK;
  // The system promises more memory than it has, and kills the process that
  // uses it.
  static const int64_t total = sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE);
  static std::atomic<int64_t> hostBytes = 0;
  const int64_t counted = loaded.isSimulated || loaded.isOnCpu ? bytes : 0;
  if (counted >= total - hostBytes)
    return refuseBytes(bytes, log);
  void *address = nullptr;
  LOWP_TRY(log.check(lowpAllocate(loaded.device, bytes, &address)));
  hostBytes += counted;
  memory.reset(address, [device = loaded.device, counted](void *allocated) {
    lowpFree(device, allocated);
    hostBytes -= counted;
  });
  return LOWP_OK;
}

namespace {

/// A row-major part on the device.
struct DevicePart {
  LowpStatus allocate(const LoadedModule &loaded, const LowpPart &part,
                      Log log) {
    slotBits = part.bits;
    bytes = getRowMajorBytes(sizes, slotBits);
    return allocateOn(loaded, bytes, memory, log);
  }

  /// Takes the caller's own memory, if a CPU's fastest kernels can use that.
  bool borrow(const LoadedModule &loaded, const LowpPart &slot,
              const LowpPart &part, const Array &array) {
    constexpr uintptr_t kAlignment = 16;
    if (!loaded.isOnCpu || slot.bits != part.bits ||
        !array.isDense(part.bits) ||
        reinterpret_cast<uintptr_t>(array.data) % kAlignment != 0)
      return false;
    sizes = array.sizes;
    memory = DeviceMemory(DeviceMemory(), array.data);
    return isBorrowed = true;
  }

  /// `part` is the signature's, whose elements may be narrower than the slots.
  LowpStatus upload(const LowpDevice *device, const LowpPart &part,
                    const Array &from, Log log) const {
    if (slotBits == part.bits && from.isDense(slotBits))
      return log.check(
          lowpCopyToDevice(device, memory.get(), from.data, bytes));
    auto staged = llvm::WritableMemoryBuffer::getNewMemBuffer(bytes);
    if (!staged)
      return refuseBytes(bytes, log);
    copyElements(from,
                 Array::rowMajor(staged->getBufferStart(), sizes, slotBits),
                 part.bits,
                 slotBits == part.bits ? Extension::None : getExtension(part));
    return log.check(lowpCopyToDevice(device, memory.get(),
                                      staged->getBufferStart(), bytes));
  }

  LowpStatus download(const LowpDevice *device, const LowpPart &part,
                      const Array &to, Log log) const {
    if (isBorrowed)
      return LOWP_OK;
    if (slotBits == part.bits && to.isDense(slotBits))
      return log.check(lowpCopyToHost(device, to.data, memory.get(), bytes));
    auto staged = llvm::WritableMemoryBuffer::getNewUninitMemBuffer(bytes);
    if (!staged)
      return refuseBytes(bytes, log);
    LOWP_TRY(log.check(
        lowpCopyToHost(device, staged->getBufferStart(), memory.get(), bytes)));
    copyElements(Array::rowMajor(staged->getBufferStart(), sizes, slotBits), to,
                 part.bits);
    return LOWP_OK;
  }

  Sizes sizes;
  int64_t slotBits = 0;
  int64_t bytes = 0;
  DeviceMemory memory;
  bool isBorrowed = false;
};

using DeviceParts = SmallVector<DevicePart, 6>;

struct DeviceWeights final : LowpWeights {
  /// One for each argument part. A repacked one has only its sizes.
  DeviceParts parts;
  DeviceMemory memory;
  LowpPrepared prepared{};
};

struct DeviceResults final : LowpResults {
  LowpStatus read(int64_t part, const Array &to, Log log) const override {
    return parts[part].download(device, owner->signature.results.parts[part],
                                to, log);
  }

  const LowpDevice *device = nullptr;
  DeviceParts parts;
};

using Tensors = SmallVector<LowpTensor, 8>;

/// A call that is ready to run, with all the memory that it refers to.
struct ReadyCall {
  DeviceParts parts;
  Tensors arguments, outputs;
  std::unique_ptr<DeviceResults> results = std::make_unique<DeviceResults>();
  DeviceMemory workspace;
  LowpCall call{};
};

class DeviceExecutor final : public KernelExecutor {
public:
  explicit DeviceExecutor(LoadedModule module)
      : loaded(std::move(module)), entry(loaded.descriptor->entries[0]) {
    info.target = loaded.descriptor->target;
    info.device = !loaded.module       ? "none"
                  : loaded.isSimulated ? "sim"
                  : loaded.isOnCpu     ? "cpu"
                                       : "gpu";
    info.descriptor = loaded.descriptor.get();
  }

  LowpStatus prepare(ArrayRef<Array> arrays,
                     std::unique_ptr<LowpWeights> &weights,
                     Log log) const override;
  LowpStatus run(ArrayRef<Array> arrays, const LowpWeights &weights,
                 ArrayRef<Array> into, std::unique_ptr<LowpResults> &results,
                 Log log) const override;
  LowpStatus measure(ArrayRef<Array> arrays,
                     ArrayRef<const LowpWeights *> weights,
                     Measurement &measurement, Log log) const override;

private:
  LowpStatus setUp(ArrayRef<Array> arrays, const LowpWeights &weights,
                   ArrayRef<Array> into, ReadyCall &ready, Log &log) const;
  LowpStatus upload(LowpUse use, ArrayRef<Array> arrays, DeviceParts &parts,
                    Log log) const;
  /// Waits for the launches of `call`, whose status was `launched`.
  LowpStatus finish(LowpStatus launched, const LowpCall &call, Log log) const;

  LoadedModule loaded;
  const LowpEntry &entry;
};

} // namespace

static Tensors viewParts(const DeviceParts &parts) {
  return llvm::map_to_vector<8>(parts, [](const DevicePart &part) {
    return LowpTensor{part.memory.get(), std::ssize(part.sizes),
                      part.sizes.data()};
  });
}

/// A call that is ready for `addRemark` to hear its notes.
static LowpCall startCall(ArrayRef<LowpTensor> arguments, Log &log) {
  LowpCall call{};
  call.argumentCount = arguments.size();
  call.arguments = arguments.data();
  call.observer.user = &log;
  return call;
}

static void addRemark(void *log, const char *text) {
  static_cast<Log *>(log)->add(LOWP_REMARK, text);
}

LowpStatus DeviceExecutor::upload(LowpUse use, ArrayRef<Array> arrays,
                                  DeviceParts &parts, Log log) const {
  for (auto [index, part] : llvm::enumerate(signature.arguments.parts)) {
    if (part.use != use)
      continue;
    // What a call updates, and what outlives it, must be a copy.
    const bool mayBorrow =
        use == LOWP_USE_PLAIN ? !llvm::is_contained(signature.ties, index)
                              : entry.arguments[index].use == LOWP_USE_PREPARED;
    if (mayBorrow && parts[index].borrow(loaded, entry.arguments[index], part,
                                         arrays[index]))
      continue;
    parts[index].sizes = arrays[index].sizes;
    LOWP_TRY(parts[index].allocate(loaded, entry.arguments[index], log));
    LOWP_TRY(parts[index].upload(loaded.device, part, arrays[index], log));
  }
  return LOWP_OK;
}

LowpStatus DeviceExecutor::finish(LowpStatus launched, const LowpCall &call,
                                  Log log) const {
  // The simulator keeps the counts of every launch until it is told not to.
  if (loaded.isSimulated)
    if (void *clear = lowpDriverSymbol(loaded.device, "lowpSimClearLaunches"))
      reinterpret_cast<void (*)()>(clear)();
  LOWP_TRY(launched);
  return log.check(lowpSynchronize(loaded.device, call.stream));
}

LowpStatus DeviceExecutor::prepare(ArrayRef<Array> arrays,
                                   std::unique_ptr<LowpWeights> &weights,
                                   Log log) const {
  if (!loaded.module)
    return log.refuse(
        "the program is on no device; pass its descriptor to lowpLoad");
  auto made = std::make_unique<DeviceWeights>();
  made->parts.resize(arrays.size());
  LOWP_TRY(upload(LOWP_USE_WEIGHT, arrays, made->parts, log));
  const Tensors arguments = viewParts(made->parts);
  const LowpModule *module = loaded.module.get();
  LowpCall call = startCall(arguments, log);
  LOWP_TRY(log.check(lowpPreparedSize(module, &call, &call.prepared.bytes)));
  LOWP_TRY(allocateOn(loaded, call.prepared.bytes, made->memory, log));
  call.prepared.data = made->memory.get();
  call.observer.note = addRemark;
  LOWP_TRY(finish(log.check(lowpPrepare(module, &call)), call, log));
  made->prepared = call.prepared;
  for (auto [index, part] : llvm::enumerate(made->parts))
    if (entry.arguments[index].use == LOWP_USE_PREPARED)
      part.memory.reset();
  weights = std::move(made);
  return LOWP_OK;
}

LowpStatus DeviceExecutor::setUp(ArrayRef<Array> arrays,
                                 const LowpWeights &weights,
                                 ArrayRef<Array> into, ReadyCall &ready,
                                 Log &log) const {
  auto &[parts, arguments, outputs, made, workspace, call] = ready;
  const auto &kept = static_cast<const DeviceWeights &>(weights);
  parts = kept.parts;
  LOWP_TRY(upload(LOWP_USE_PLAIN, arrays, parts, log));

  arguments = viewParts(parts);
  const LowpModule *module = loaded.module.get();
  call = startCall(arguments, log);
  call.prepared = kept.prepared;

  made->device = loaded.device;
  made->parts.resize(entry.resultCount);
  for (auto [index, part] : llvm::enumerate(made->parts)) {
    if (!into.empty() && !signature.ties[index] &&
        part.borrow(loaded, entry.results[index],
                    signature.results.parts[index], into[index])) {
      made->sizes.push_back(part.sizes);
      continue;
    }
    part.sizes.resize(entry.results[index].rank);
    LOWP_TRY(
        log.check(lowpResultSizes(module, &call, index, part.sizes.data())));
    if (std::optional<size_t> tie = signature.ties[index])
      part = parts[*tie];
    else
      LOWP_TRY(part.allocate(loaded, entry.results[index], log));
    made->sizes.push_back(part.sizes);
  }
  outputs = viewParts(made->parts);
  call.resultCount = entry.resultCount;
  call.results = outputs.data();

  LOWP_TRY(log.check(lowpWorkspaceSize(module, &call, &call.workspaceBytes)));
  LOWP_TRY(allocateOn(loaded, call.workspaceBytes, workspace, log));
  call.workspace = workspace.get();
  return LOWP_OK;
}

LowpStatus DeviceExecutor::run(ArrayRef<Array> arrays,
                               const LowpWeights &weights, ArrayRef<Array> into,
                               std::unique_ptr<LowpResults> &results,
                               Log log) const {
  ReadyCall ready;
  LOWP_TRY(setUp(arrays, weights, into, ready, log));
  LowpCall &call = ready.call;
  call.observer.note = addRemark;
  LOWP_TRY(finish(log.check(lowpRun(loaded.module.get(), &call)), call, log));
  results = std::move(ready.results);
  return LOWP_OK;
}

LowpStatus DeviceExecutor::measure(ArrayRef<Array> arrays,
                                   ArrayRef<const LowpWeights *> weights,
                                   Measurement &measurement, Log log) const {
  ReadyCall ready;
  LOWP_TRY(setUp(arrays, *weights.front(), {}, ready, log));
  LowpCall &call = ready.call;
  const LowpModule *module = loaded.module.get();
  call.observer = {.user = &measurement.schedules,
                   .launch = [](void *schedules, const LowpKernel *kernel,
                                int64_t, const int64_t *) {
                     *static_cast<std::string *>(schedules) += kernel->schedule;
                   }};
  LOWP_TRY(finish(log.check(lowpRun(module, &call)), call, log));
  call.observer = {};

  const auto start = std::chrono::steady_clock::now();
  for (const LowpWeights *each : weights.drop_front()) {
    const auto &kept = *static_cast<const DeviceWeights *>(each);
    for (auto [part, own, tensor] : llvm::zip_equal(
             signature.arguments.parts, kept.parts, ready.arguments))
      if (part.use == LOWP_USE_WEIGHT)
        tensor.data = own.memory.get();
    call.prepared = kept.prepared;
    LOWP_TRY(log.check(lowpRun(module, &call)));
  }
  LOWP_TRY(finish(LOWP_OK, call, log));
  const std::chrono::duration<double> spent =
      std::chrono::steady_clock::now() - start;
  measurement.seconds = spent.count() / std::max<size_t>(weights.size() - 1, 1);
  return LOWP_OK;
}

std::unique_ptr<KernelExecutor>
lowp::capi::makeDeviceExecutor(LoadedModule loaded) {
  return std::make_unique<DeviceExecutor>(std::move(loaded));
}
