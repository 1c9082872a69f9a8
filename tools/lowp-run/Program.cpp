//===- Program.cpp - Picks a device, and loads a module on it -------------===//

#include "Program.h"

#include "Tool.h"
#include "lowp/Dialect/Host/IR/HostDialect.h"
#include "lowp/Target/HostCode.h"
#include "lowp/Target/Ptx.h"
#include "lowp/Target/Targets.h"

using namespace mlir;
using namespace lowp;
using namespace lowp::run;

/// Loads on `device`, and keeps the device if that works.
static LowpStatus loadOn(Device device, Program &program) {
  LowpModule *module = nullptr;
  const LowpStatus status =
      lowpLoad(device.get(), program.descriptor.get(), &module);
  if (status == LOWP_OK) {
    program.device = std::move(device);
    program.module.reset(module);
  }
  return status;
}

static bool isAmd(const LoadOptions &options) {
  return lookupTarget(options.target)->isAmd();
}

/// Loads on the first GPU that the module fits, starting with `gpu`, which is
/// device 0. If it fits none, `reason` says why.
static LogicalResult loadOnGpu(LowpDeviceKind kind, Device gpu,
                               Program &program, std::string &reason) {
  for (int ordinal = 1;; ++ordinal) {
    const LowpStatus status = loadOn(std::move(gpu), program);
    if (status == LOWP_OK)
      return success();
    if (status != LOWP_INCOMPATIBLE)
      return reportError(toError(status));
    reason = lowpLastError();
    llvm::Expected<Device> next = openDevice(kind, ordinal);
    if (!next) {
      llvm::consumeError(next.takeError());
      return success();
    }
    gpu = std::move(*next);
  }
}

static llvm::Error loadOnSimulator(const LoadOptions &options,
                                   Program &program) {
  llvm::Expected<Device> simulator = openDevice(
      isAmd(options) ? LOWP_DEVICE_AMD_SIMULATOR : LOWP_DEVICE_SIMULATOR);
  if (!simulator)
    return simulator.takeError();
  for (const auto &[name, value] : options.simulatorOptions)
    if (llvm::Error error = setSimulatorOption(*simulator, name, value))
      return error;
  return toError(loadOn(std::move(*simulator), program));
}

static LogicalResult compileProgram(OwningOpRef<ModuleOp> module,
                                    const LoadOptions &options, bool withCubin,
                                    Program &program) {
  const FailureOr<std::string> ptx =
      lookupCpu(options.target)
          ? std::string()
          : translateKernels(*module, KernelFormat::Embedded);
  if (failed(ptx))
    return failure();
  const FailureOr<Cubin> cubin =
      withCubin ? makeCubin(*ptx, options.target, options.ptxas) : Cubin();
  if (failed(cubin))
    return failure();
  const FailureOr<std::string> object =
      emitHostObject(std::move(module), {*ptx, cubin->bytes});
  if (failed(object))
    return failure();
  if (llvm::Error error = loadHostObject(*object).moveInto(program.descriptor))
    return reportError(std::move(error));
  return success();
}

static void printLoadNote(const Program &program) {
  if (const StringRef note = lowpLoadNote(program.module.get()); !note.empty())
    llvm::errs() << "note: " << note << '\n';
}

static LogicalResult loadOnCpu(OwningOpRef<ModuleOp> module,
                               const LoadOptions &options, Program &program,
                               raw_ostream &log) {
  const bool isEmulated = (*module)->hasAttr(host::kEmulatedAttrName);
  if (failed(compileProgram(std::move(module), options, /*withCubin=*/false,
                            program)))
    return failure();
  llvm::Expected<Device> cpu = openDevice(LOWP_DEVICE_CPU);
  if (llvm::Error error =
          cpu ? toError(loadOn(std::move(*cpu), program)) : cpu.takeError())
    return reportError(std::move(error));
  log << "device: CPU, " << lowpDeviceName(program.device.get())
      << (isEmulated ? ", emulating " : ", as ")
      << lookupCpu(options.target)->name << '\n';
  printLoadNote(program);
  return success();
}

std::string run::nameDevice(const LoadOptions &options) {
  if (options.device == DeviceChoice::Simulator ||
      !options.simulatorFlag.empty())
    return "";
  const std::optional<Device> device = llvm::expectedToOptional(
      openDevice(lookupCpu(options.target) ? LOWP_DEVICE_CPU
                 : isAmd(options)          ? LOWP_DEVICE_AMD_GPU
                                           : LOWP_DEVICE_GPU));
  return device ? lowpDeviceName(device->get()) : "";
}

LogicalResult run::loadProgram(OwningOpRef<ModuleOp> module,
                               const LoadOptions &options, Program &program,
                               raw_ostream &log) {
  if (lookupCpu(options.target))
    return loadOnCpu(std::move(module), options, program, log);
  const LowpDeviceKind kind =
      isAmd(options) ? LOWP_DEVICE_AMD_GPU : LOWP_DEVICE_GPU;
  // Why no GPU is used.
  std::string reason;
  Device gpu(nullptr, lowpCloseDevice);
  if (options.device == DeviceChoice::Simulator)
    reason = "as asked";
  else if (!options.simulatorFlag.empty())
    reason = ("--" + options.simulatorFlag + " needs the simulator").str();
  else if (llvm::Error error = openDevice(kind).moveInto(gpu))
    reason = llvm::toString(std::move(error));

  if (gpu || options.device != DeviceChoice::Gpu)
    if (failed(compileProgram(std::move(module), options, gpu != nullptr,
                              program)))
      return failure();
  if (gpu && failed(loadOnGpu(kind, std::move(gpu), program, reason)))
    return failure();
  if (program.module) {
    log << "device: GPU, " << lowpDeviceName(program.device.get()) << '\n';
    printLoadNote(program);
    return success();
  }
  if (options.device == DeviceChoice::Gpu)
    return reportError("cannot use a GPU: " + reason +
                       "; pass --device sim to use the simulator");
  if (llvm::Error error = loadOnSimulator(options, program))
    return reportError(std::move(error));
  log << "device: simulator, as " << options.target;
  if (options.device == DeviceChoice::Auto)
    log << " (" << reason << ")";
  log << '\n';
  return success();
}
