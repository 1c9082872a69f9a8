//===- CpuCode.h - A CPU's kernels as text ----------------------*- C++ -*-===//
//
// `emitHostObject` compiles them into the module's object.
//
//===----------------------------------------------------------------------===//

#ifndef LOWP_TARGET_CPUCODE_H
#define LOWP_TARGET_CPUCODE_H

#include "lowp/Target/Ptx.h"

namespace lowp {

/// As `kKernelPasses`, and each loop tests its condition at its end.
constexpr llvm::StringLiteral kCpuKernelPasses =
    "always-inline,function(early-cse,instcombine<no-verify-fixpoint>,"
    "simplifycfg,loop-mssa(loop-rotate,licm),simplifycfg,adce)";

/// The assembly or the LLVM IR of a module that is lowered for a CPU.
mlir::FailureOr<std::string>
printCpuKernels(mlir::ModuleOp module, bool asAssembly,
                llvm::StringRef passes = kCpuKernelPasses);

} // namespace lowp

#endif // LOWP_TARGET_CPUCODE_H
