//===- Backend.h - What kernels and host code share of LLVM -----*- C++ -*-===//

#ifndef LOWP_LIB_TARGET_BACKEND_H
#define LOWP_LIB_TARGET_BACKEND_H

#include "lowp/Target/Cpus.h"

#include "mlir/IR/BuiltinOps.h"
#include "llvm/IR/Module.h"
#include "llvm/Target/TargetMachine.h"

#include <memory>
#include <string>

namespace lowp {

/// Translates a module of the LLVM, NVVM and ROCDL dialects, with the data
/// layout of `machine`. Returns null after a diagnostic.
std::unique_ptr<llvm::Module> translateForMachine(mlir::ModuleOp module,
                                                  llvm::TargetMachine &machine,
                                                  llvm::LLVMContext &context);

/// Runs a list of LLVM passes, as opt spells them. A bad one is reported at
/// `loc`.
mlir::LogicalResult optimize(mlir::Location loc, llvm::Module &module,
                             llvm::TargetMachine &machine,
                             llvm::StringRef pipeline);

template <typename Printable>
std::string printToString(const Printable &value) {
  std::string text;
  llvm::raw_string_ostream(text) << value;
  return text;
}

std::unique_ptr<llvm::TargetMachine> createAmdMachine(llvm::StringRef target);

/// Adds what AMD's code generator and simulator read in a module of kernels.
void describeForAmd(llvm::Module &module, const llvm::TargetMachine &machine);

/// Links an object of AMD's kernels into a code object.
llvm::Expected<std::string> linkCodeObject(llvm::StringRef object);

/// Null unless the module is lowered for a CPU. That of an emulated one is this
/// processor's.
const CpuInfo *findRunningCpu(mlir::ModuleOp module);

/// For any processor of this architecture, or else for `cpu`.
std::unique_ptr<llvm::TargetMachine> createHostMachine(const CpuInfo *cpu);

/// The symbol of an array with a LowpCpuKernel for each kernel.
constexpr llvm::StringLiteral kCpuKernelsSymbol = "lowp.kernels";

/// The optimized kernels of a module for a CPU. Returns null after a
/// diagnostic.
std::unique_ptr<llvm::Module> buildCpuKernels(mlir::ModuleOp module,
                                              llvm::TargetMachine &machine,
                                              llvm::LLVMContext &context,
                                              llvm::StringRef passes);

/// Runs the code generator, and returns the text or bytes of the file.
std::string generateCode(llvm::Module &module, llvm::TargetMachine &machine,
                         llvm::CodeGenFileType type);

} // namespace lowp

#endif // LOWP_LIB_TARGET_BACKEND_H
