//===- Backend.cpp - What kernels and host code share of LLVM -------------===//

#include "Backend.h"

#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Target/LLVMIR/Dialect/Builtin/BuiltinToLLVMIRTranslation.h"
#include "mlir/Target/LLVMIR/Dialect/LLVMIR/LLVMToLLVMIRTranslation.h"
#include "mlir/Target/LLVMIR/Dialect/NVVM/NVVMToLLVMIRTranslation.h"
#include "mlir/Target/LLVMIR/Dialect/ROCDL/ROCDLToLLVMIRTranslation.h"
#include "mlir/Target/LLVMIR/Export.h"
#include "llvm/IR/LegacyPassManager.h"
#include "llvm/Passes/PassBuilder.h"

using namespace mlir;

std::unique_ptr<llvm::Module>
lowp::translateForMachine(ModuleOp module, llvm::TargetMachine &machine,
                          llvm::LLVMContext &context) {
  MLIRContext &mlirContext = *module.getContext();
  registerBuiltinDialectTranslation(mlirContext);
  registerLLVMDialectTranslation(mlirContext);
  registerNVVMDialectTranslation(mlirContext);
  registerROCDLDialectTranslation(mlirContext);

  // Translation fixes the alignment of each access, so it needs the layout.
  module->setAttr(
      LLVM::LLVMDialect::getDataLayoutAttrName(),
      StringAttr::get(&mlirContext,
                      machine.createDataLayout().getStringRepresentation()));
  module->setAttr(
      LLVM::LLVMDialect::getTargetTripleAttrName(),
      StringAttr::get(&mlirContext, machine.getTargetTriple().str()));
  std::unique_ptr<llvm::Module> translated =
      translateModuleToLLVMIR(module, context, "lowp");
  if (!translated)
    module.emitError("cannot translate the module to LLVM IR");
  return translated;
}

LogicalResult lowp::optimize(Location loc, llvm::Module &module,
                             llvm::TargetMachine &machine, StringRef pipeline) {
  llvm::LoopAnalysisManager loops;
  llvm::FunctionAnalysisManager functions;
  llvm::CGSCCAnalysisManager graphs;
  llvm::ModuleAnalysisManager modules;
  llvm::PassBuilder builder(&machine);
  builder.registerModuleAnalyses(modules);
  builder.registerCGSCCAnalyses(graphs);
  builder.registerFunctionAnalyses(functions);
  builder.registerLoopAnalyses(loops);
  builder.crossRegisterProxies(loops, functions, graphs, modules);
  llvm::ModulePassManager passes;
  if (llvm::Error error = builder.parsePassPipeline(passes, pipeline))
    return emitError(loc, "bad list of LLVM passes: ")
           << llvm::toString(std::move(error));
  passes.run(module, modules);
  return success();
}

std::string lowp::generateCode(llvm::Module &module,
                               llvm::TargetMachine &machine,
                               llvm::CodeGenFileType type) {
  SmallVector<char, 0> bytes;
  llvm::raw_svector_ostream stream(bytes);
  llvm::legacy::PassManager passes;
  if (machine.addPassesToEmitFile(passes, stream, /*DwoOut=*/nullptr, type))
    llvm::reportFatalInternalError(
        "the LLVM target cannot emit this file type");
  passes.run(module);
  return {bytes.begin(), bytes.end()};
}
