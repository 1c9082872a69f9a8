//===- Backend.h - What kernels and host code share of LLVM -----*- C++ -*-===//

#ifndef LOWP_LIB_TARGET_BACKEND_H
#define LOWP_LIB_TARGET_BACKEND_H

#include "mlir/IR/BuiltinOps.h"
#include "llvm/IR/Module.h"
#include "llvm/Target/TargetMachine.h"

#include <memory>
#include <string>

namespace lowp {

/// Translates a module of the LLVM and NVVM dialects, with the data layout of
/// `machine`. Returns null after a diagnostic.
std::unique_ptr<llvm::Module> translateForMachine(mlir::ModuleOp module,
                                                  llvm::TargetMachine &machine,
                                                  llvm::LLVMContext &context);

/// Runs the code generator, and returns the text or bytes of the file.
std::string generateCode(llvm::Module &module, llvm::TargetMachine &machine,
                         llvm::CodeGenFileType type);

} // namespace lowp

#endif // LOWP_LIB_TARGET_BACKEND_H
