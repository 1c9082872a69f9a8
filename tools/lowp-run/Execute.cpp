//===- Execute.cpp - Prepares and runs a loaded function ------------------===//

#include "Execute.h"

#include "lowp/Target/Cpus.h"

#include "llvm/ADT/BitVector.h"

#include <unistd.h>

using namespace lowp;
using namespace lowp::run;
using llvm::ArrayRef;
using llvm::Error;
using llvm::Expected;
using llvm::SmallVector;

namespace {

/// One call of a function, with the device memory that it needs.
class Caller {
public:
  Caller(const Program &program, bool printsNotes)
      : device(program.device), module(program.module.get()),
        entry(program.descriptor->entries[0]), printsNotes(printsNotes),
        isOnHost(isSimulator(device) || lookupCpu(program.descriptor->target)) {
  }

  Error upload(ArrayRef<reference::Tensor> inputs);
  Error allocateResults(ArrayRef<WantedResult> wanted);
  Error prepare();
  Error chooseSamples(ArrayRef<WantedResult> wanted, int64_t blocks);
  Error run();
  Error download(ArrayRef<WantedResult> wanted);

  Execution execution;

private:
  void onLaunch(const LowpKernel *kernel, int64_t blocks,
                const int64_t *arguments);
  void observe(bool printNotes);
  Error reserve(int64_t deviceBytes, int64_t hostBytes = 0);
  Error reserve(const LowpPart &part, ArrayRef<int64_t> shape);
  llvm::BitVector getWritableBuffers(const LowpKernel &kernel,
                                     const int64_t *arguments) const;

  const Device &device;
  const LowpModule *module;
  const LowpEntry &entry;
  bool printsNotes, isOnHost;
  LowpCall call{};
  std::vector<DeviceTensor> arguments, results;
  std::vector<LowpTensor> argumentViews, resultViews;
  Buffer prepared, workspace;
  int64_t reservedBytes = 0;

  enum class Stage : uint8_t { Prepare, Plan, Run } stage = Stage::Prepare;
  /// The launches of the run, and which writable buffers each is given: a bit
  /// for each result part, then one for the workspace.
  SmallVector<std::pair<Launch, llvm::BitVector>> plan;
  size_t launched = 0;
  int64_t sampleBlocks = 0;
  /// The buffers that a sampled launch may have left partly written.
  llvm::BitVector partial;
};

} // namespace

llvm::BitVector Caller::getWritableBuffers(const LowpKernel &kernel,
                                           const int64_t *words) const {
  llvm::BitVector buffers(results.size() + 1);
  for (auto [position, kind] :
       llvm::enumerate(llvm::StringRef(kernel.parameters)))
    for (size_t index = 0; kind == 'p' && index < buffers.size(); ++index)
      if ((index < results.size() ? results[index].buffer : workspace)
              .contains(words[position]))
        buffers.set(index);
  return buffers;
}

void Caller::onLaunch(const LowpKernel *kernel, int64_t blocks,
                      const int64_t *words) {
  Launch launch{kernel, blocks, stage == Stage::Prepare};
  if (stage == Stage::Plan) {
    plan.emplace_back(launch, getWritableBuffers(*kernel, words));
    return;
  }
  if (stage == Stage::Run && sampleBlocks > 0) {
    launch = plan[launched++].first;
    llvm::cantFail(setSimulatorOption(
        device, "sample", llvm::Twine(launch.isSampled ? sampleBlocks : 0)));
  }
  execution.launches.push_back(launch);
}

void Caller::observe(bool printNotes) {
  call.observer = {this};
  call.observer.launch = [](void *self, const LowpKernel *kernel,
                            int64_t blocks, const int64_t *words) {
    static_cast<Caller *>(self)->onLaunch(kernel, blocks, words);
  };
  if (printNotes)
    call.observer.note = [](void *, const char *text) {
      llvm::errs() << "note: " << text << '\n';
    };
}

/// The system promises more memory than it has, and kills the process that uses
/// it. So the call keeps a total, which includes the memory of a CPU or a
/// simulator.
Error Caller::reserve(int64_t deviceBytes, int64_t hostBytes) {
  reservedBytes += hostBytes + (isOnHost ? deviceBytes : 0);
  const int64_t total = sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE);
  if (reservedBytes < total)
    return Error::success();
  return llvm::createStringError(
      "the problem is too large for memory: it needs at least " +
      llvm::Twine(reservedBytes >> 20) + " MiB, and this machine has " +
      llvm::Twine(total >> 20));
}

Error Caller::reserve(const LowpPart &part, ArrayRef<int64_t> shape) {
  const int64_t elements = llvm::product_of(shape);
  return reserve(elements * part.bits / 8,
                 elements * llvm::divideCeilSigned(part.bits, 8));
}

Error Caller::upload(ArrayRef<reference::Tensor> inputs) {
  for (auto [index, input] : llvm::enumerate(inputs)) {
    if (Error error = reserve(entry.arguments[index], input.getShape()))
      return error;
    Expected<DeviceTensor> tensor = DeviceTensor::allocate(
        device, entry.arguments[index], input.getShape());
    if (!tensor)
      return tensor.takeError();
    if (Error error = tensor->upload(device, input))
      return error;
    arguments.push_back(std::move(*tensor));
  }
  for (const DeviceTensor &tensor : arguments)
    argumentViews.push_back(tensor.describe());
  call.argumentCount = entry.argumentCount;
  call.arguments = argumentViews.data();
  return Error::success();
}

Error Caller::allocateResults(ArrayRef<WantedResult> wanted) {
  for (int64_t index = 0; index < entry.resultCount; ++index) {
    if (std::optional<size_t> tie = wanted[index].tie) {
      results.push_back(arguments[*tie]);
      continue;
    }
    SmallVector<int64_t> shape(entry.results[index].rank);
    if (Error error =
            toError(lowpResultSizes(module, &call, index, shape.data())))
      return error;
    if (Error error = reserve(entry.results[index], shape))
      return error;
    if (Error error =
            DeviceTensor::allocate(device, entry.results[index], shape)
                .moveInto(results.emplace_back()))
      return error;
  }
  for (const DeviceTensor &tensor : results)
    resultViews.push_back(tensor.describe());
  call.resultCount = entry.resultCount;
  call.results = resultViews.data();
  partial.resize(results.size() + 1);

  if (Error error =
          toError(lowpWorkspaceSize(module, &call, &call.workspaceBytes)))
    return error;
  if (Error error = reserve(call.workspaceBytes))
    return error;
  if (Error error =
          Buffer::allocate(device, call.workspaceBytes).moveInto(workspace))
    return error;
  call.workspace = workspace.data();
  return Error::success();
}

Error Caller::prepare() {
  if (Error error =
          toError(lowpPreparedSize(module, &call, &call.prepared.bytes)))
    return error;
  if (Error error = reserve(call.prepared.bytes))
    return error;
  if (Error error =
          Buffer::allocate(device, call.prepared.bytes).moveInto(prepared))
    return error;
  call.prepared.data = prepared.data();
  observe(printsNotes);
  if (Error error = toError(lowpPrepare(module, &call)))
    return error;
  if (Error error = toError(lowpSynchronize(device.get(), call.stream)))
    return error;
  // As a user would, so that a run which still read them would fault.
  for (auto [index, tensor] : llvm::enumerate(arguments))
    if (entry.arguments[index].use == LOWP_USE_PREPARED)
      tensor.buffer = {};
  return Error::success();
}

/// The host cannot tell a kernel's reads from its writes, so a launch is
/// sampled only if no later one is given any writable buffer that it is given.
Error Caller::chooseSamples(ArrayRef<WantedResult> wanted, int64_t blocks) {
  sampleBlocks = blocks;
  stage = Stage::Plan;
  observe(/*printNotes=*/false);
  int64_t unused = 0;
  if (Error error = toError(lowpWorkspaceSize(module, &call, &unused)))
    return error;
  llvm::BitVector later(partial.size());
  for (auto &[launch, buffers] : llvm::reverse(plan)) {
    launch.isSampled =
        blocks > 0 && launch.blocks > 3 * blocks && !later.anyCommon(buffers);
    later |= buffers;
  }
  // The first launch that is given a result is the one that writes it.
  llvm::BitVector whole(partial.size());
  for (auto [index, result] : llvm::enumerate(wanted))
    whole[index] = result.whole;
  llvm::BitVector unwritten = whole;
  for (auto &[launch, buffers] : plan) {
    launch.isSampled &= !unwritten.anyCommon(buffers);
    unwritten.reset(buffers);
    if (launch.isSampled)
      partial |= buffers;
  }
  partial.reset(whole);
  return Error::success();
}

Error Caller::run() {
  stage = Stage::Run;
  observe(printsNotes);
  if (Error error = toError(lowpRun(module, &call)))
    return error;
  return toError(lowpSynchronize(device.get(), call.stream));
}

Error Caller::download(ArrayRef<WantedResult> wanted) {
  for (auto [index, tensor] : llvm::enumerate(results)) {
    reference::DeviceResult &result = execution.results.emplace_back();
    if (Error error = tensor.download(device, wanted[index].elementType)
                          .moveInto(result.values))
      return error;
    if (partial[index])
      result.written = tensor.getWritten(device);
  }
  return Error::success();
}

Expected<Execution> run::execute(const Program &program,
                                 ArrayRef<reference::Tensor> inputs,
                                 ArrayRef<WantedResult> wanted,
                                 int64_t sampleBlocks, bool printNotes) {
  const LowpEntry &entry = program.descriptor->entries[0];
  if (std::ssize(inputs) != entry.argumentCount ||
      std::ssize(wanted) != entry.resultCount)
    return llvm::createStringError(
        "the compiled function has other parts than its source");
  Caller caller(program, printNotes);
  if (Error error = caller.upload(inputs))
    return error;
  if (Error error = caller.allocateResults(wanted))
    return error;
  if (Error error = caller.prepare())
    return error;
  if (Error error = caller.chooseSamples(wanted, sampleBlocks))
    return error;
  if (Error error = caller.run())
    return error;
  if (Error error = caller.download(wanted))
    return error;
  return std::move(caller.execution);
}
