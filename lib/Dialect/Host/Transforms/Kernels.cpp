//===- Kernels.cpp - Finds a module's kernels -----------------------------===//

#include "lowp/Dialect/Host/IR/HostDialect.h"
#include "lowp/Dialect/Host/Transforms/Passes.h"

#include "mlir/Dialect/LLVMIR/NVVMDialect.h"
#include "mlir/Dialect/LLVMIR/ROCDLDialect.h"

using namespace mlir;

ModuleOp lowp::host::getKernelsModule(ModuleOp module) {
  return module.lookupSymbol<ModuleOp>(kKernelsModuleName);
}

SmallVector<LLVM::LLVMFuncOp> lowp::host::getKernels(ModuleOp module) {
  SmallVector<LLVM::LLVMFuncOp> kernels;
  if (ModuleOp nested = getKernelsModule(module))
    for (auto function : nested.getOps<LLVM::LLVMFuncOp>())
      if (function->hasAttr(NVVM::NVVMDialect::getKernelFuncAttrName()) ||
          function->hasAttr(ROCDL::ROCDLDialect::getKernelFuncAttrName()) ||
          function->hasAttr(kCpuKernelAttrName))
        kernels.push_back(function);
  return kernels;
}
