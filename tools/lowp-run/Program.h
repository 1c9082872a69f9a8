//===- Program.h - A lowered module, compiled and loaded --------*- C++ -*-===//

#ifndef LOWP_TOOLS_LOWP_RUN_PROGRAM_H
#define LOWP_TOOLS_LOWP_RUN_PROGRAM_H

#include "Device.h"

#include "mlir/IR/BuiltinOps.h"

namespace lowp::run {

enum class DeviceChoice : uint8_t { Auto, Gpu, Simulator };

struct LoadOptions {
  llvm::StringRef target;
  llvm::StringRef ptxas;
  DeviceChoice device;
  /// A flag that only the simulator can serve, if one was given.
  llvm::StringRef simulatorFlag;
  /// The simulator's options, by the names of Simulator.h.
  llvm::SmallVector<std::pair<const char *, std::string>> simulatorOptions;
};

/// Members are in the order that they must outlive each other.
struct Program {
  std::shared_ptr<const LowpDescriptor> descriptor;
  Device device{nullptr, lowpCloseDevice};
  std::unique_ptr<LowpModule, decltype(&lowpUnload)> module{nullptr,
                                                            lowpUnload};
};

/// This processor's name or the first GPU's, or "" for a simulator.
std::string nameDevice(const LoadOptions &options);

/// Compiles a lowered module and loads it, and says on which device in `log`.
mlir::LogicalResult loadProgram(mlir::OwningOpRef<mlir::ModuleOp> module,
                                const LoadOptions &options, Program &program,
                                llvm::raw_ostream &log);

} // namespace lowp::run

#endif // LOWP_TOOLS_LOWP_RUN_PROGRAM_H
