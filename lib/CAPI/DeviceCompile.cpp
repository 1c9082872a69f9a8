//===- DeviceCompile.cpp - From a parsed function to its kernels ----------===//

#include "Cache.h"
#include "Device.h"
#include "lowp/Dialect/Host/IR/HostDialect.h"
#include "lowp/Dialect/Plan/Transforms/Tuning.h"
#include "lowp/Driver/Steps.h"
#include "lowp/Pipeline/Pipeline.h"
#include "lowp/Target/HostCode.h"
#include "lowp/Target/Hsaco.h"
#include "lowp/Target/Targets.h"

#include "llvm/Support/TargetSelect.h"

#include <mutex>

using namespace mlir;
using namespace lowp;
using namespace lowp::capi;

/// LLVM's registry of targets has no lock, so it is filled before any use.
static void registerLlvmTargets() {
  static std::once_flag once;
  std::call_once(once, [] {
    llvm::InitializeNativeTarget();
    LLVMInitializeNVPTXTargetInfo();
    LLVMInitializeAMDGPUTargetInfo();
    LLVMInitializeX86TargetInfo();
    LLVMInitializeAArch64TargetInfo();
  });
}

namespace {

/// Whether kernels are assembled now, and for NVIDIA's by which program.
struct Assembler {
  bool isWanted = false;
  std::string ptxas;
};

} // namespace

/// Returns the host object.
static FailureOr<std::string> compileObject(Parsed parsed, StringRef target,
                                            const Assembler &assembler,
                                            Log log) {
  parsed.context->enableMultithreading();
  const ScopedDiagnosticHandler handler = log.listen(*parsed.context);
  PassManager passes(parsed.context.get());
  buildPipeline(passes, {.target = target.str()});
  if (failed(passes.run(*parsed.module)))
    return failure();
  if (lookupCpu(target))
    return emitHostObject(std::move(parsed.module), {});
  const FailureOr<std::string> ptx =
      translateKernels(*parsed.module, KernelFormat::Embedded);
  if (failed(ptx))
    return failure();
  Cubin cubin;
  const std::string &ptxas = assembler.ptxas;
  if (assembler.isWanted)
    if (llvm::Error error =
            (lookupTarget(target)->isAmd() ? assembleHsaco(*ptx, target)
                                           : assemblePtx(*ptx, target, ptxas))
                .moveInto(cubin)) {
      const std::string reason = llvm::toString(std::move(error));
      if (!StringRef(reason).contains("Unsupported .version")) {
        log.refuse(llvm::createStringError(reason));
        return failure();
      }
      log.add(
          LOWP_REMARK,
          (ptxas + " is too old for " + target +
           ", so the driver will assemble the PTX; a newer one saves that time")
              .str());
    }
  for (const std::string &spill : describeSpills(cubin.report))
    log.add(LOWP_REMARK, spill);
  return emitHostObject(std::move(parsed.module), {*ptx, cubin.bytes});
}

static FailureOr<std::string>
compileThroughCache(Parsed parsed, StringRef source,
                    const LowpCompileOptions &options,
                    const Assembler &assembler, bool &wasCached, Log log) {
  if (!options.cacheFolder || !*options.cacheFolder)
    return compileObject(std::move(parsed), options.target, assembler, log);
  // Machines with different processors may share a folder.
  std::string target = lookupTarget(options.target)->name.str();
  if (parsed.module.get()->hasAttr(host::kEmulatedAttrName))
    target += " on " + std::string(hostCpu().name);
  std::string tuning;
  if (Attribute attached = parsed.module.get()->getAttr(plan::kTuningAttrName))
    llvm::raw_string_ostream(tuning) << attached;
  const CacheEntry entry(options.cacheFolder,
                         {source, options.sourceName, parsed.function.getName(),
                          target, assembler.isWanted ? "assembled" : "",
                          identifyFile(assembler.ptxas), tuning});
  if (std::optional<std::string> object = entry.load(log)) {
    wasCached = true;
    return std::move(*object);
  }
  LowpDiagnostics reported;
  FailureOr<std::string> object =
      compileObject(std::move(parsed), options.target, assembler, &reported);
  for (const LowpDiagnostic &item : reported.entries)
    log.add(item.severity, item.message, item.file, item.line, item.column);
  if (succeeded(object))
    if (llvm::Error error = entry.store(*object, reported))
      log.add(LOWP_WARNING,
              "the next process will compile again, since the cache folder "
              "cannot be written: " +
                  llvm::toString(std::move(error)));
  return object;
}

LowpStatus capi::makeKernelExecutor(Parsed parsed, StringRef source,
                                    const LowpCompileOptions &options,
                                    std::unique_ptr<KernelExecutor> &executor,
                                    Log log) {
  const CpuInfo *cpu = lookupCpu(options.target);
  if (cpu && options.placement == LOWP_ON_GPU)
    return log.refuse("target '" + Twine(options.target) +
                      "' cannot run on a GPU; name a GPU target");
  const bool isAmd = lookupTarget(options.target)->isAmd();
  const bool isPlaced = options.placement != LOWP_ON_NO_DEVICE;
  const bool emulates =
      cpu && isPlaced &&
      (options.placement == LOWP_ON_SIMULATOR || !findLacking(*cpu).empty());
  if (emulates)
    parsed.module.get()->setAttr(host::kEmulatedAttrName,
                                 UnitAttr::get(parsed.context.get()));
  if (emulates && options.placement == LOWP_ON_ANY)
    log.add(LOWP_REMARK, "this processor emulates " + Twine(options.target) +
                             ", since it lacks " + findLacking(*cpu));
  const LowpDevice *gpu =
      cpu || !isPlaced || options.placement == LOWP_ON_SIMULATOR
          ? nullptr
          : findDevice(options.target);
  if (!gpu && options.placement == LOWP_ON_GPU)
    return refuseWithoutGpu(isAmd, log);
  Assembler assembler{.isWanted = gpu || (!cpu && !isPlaced)};
  if (assembler.isWanted && !isAmd)
    if (llvm::Error error =
            findPtxas(options.ptxas).moveInto(assembler.ptxas)) {
      if (options.ptxas)
        return log.refuse(std::move(error));
      llvm::consumeError(std::move(error));
      assembler.isWanted = false;
    }
  if (options.tuningFile) {
    const ScopedDiagnosticHandler handler = log.listen(*parsed.context);
    const LowpDevice *device =
        cpu && !emulates ? findDevice(options.target) : gpu;
    plan::attachTuningFile(*parsed.module, options.tuningFile,
                           lowpDeviceName(device));
  }

  registerLlvmTargets();
  bool wasCached = false;
  const FailureOr<std::string> object = compileThroughCache(
      std::move(parsed), source, options, assembler, wasCached, log);
  if (failed(object))
    return LOWP_INVALID_ARGUMENT;
  LoadedModule loaded;
  if (llvm::Error error = loadHostObject(*object).moveInto(loaded.descriptor))
    return log.fail(LOWP_INCOMPATIBLE, llvm::toString(std::move(error)));
  loaded.isSimulated = emulates;
  if (isPlaced)
    LOWP_TRY(cpu ? placeOnCpu(loaded, log)
                 : placeOnGpu(gpu, isAmd, options.placement, loaded, log));
  executor = makeDeviceExecutor(std::move(loaded));
  executor->info.wasCached = wasCached;
  return LOWP_OK;
}
