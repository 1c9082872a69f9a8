//===- Ptx.cpp - Compiles a GPU's kernels to PTX or LLVM IR ---------------===//

#include "lowp/Target/Ptx.h"

#include "Backend.h"
#include "lowp/Dialect/Host/IR/HostDialect.h"
#include "lowp/Dialect/Host/Transforms/Passes.h"
#include "lowp/Target/Targets.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/IR/InlineAsm.h"
#include "llvm/IR/InstIterator.h"
#include "llvm/IR/Instructions.h"
#include "llvm/MC/TargetRegistry.h"
#include "llvm/Support/CommandLine.h"
#include "llvm/Support/TargetSelect.h"

#include <mutex>

using namespace mlir;
using namespace lowp;

/// The oldest PTX that will do, so that old drivers can compile it. The FP8
/// MMAs of sm_89 came late, and so did sm_90's of mixed signs.
static StringRef getPtxVersion(const TargetInfo &target) {
  if (target.sm >= 100)
    return "+ptx87";
  return target.sm >= 89 ? "+ptx84" : "+ptx80";
}

static void initializeNvptx() {
  LLVMInitializeNVPTXTargetInfo();
  LLVMInitializeNVPTXTarget();
  LLVMInitializeNVPTXTargetMC();
  LLVMInitializeNVPTXAsmPrinter();
  // Shared-memory addresses then take one register. LLVM offers only a flag.
  if (llvm::cl::Option *option =
          llvm::cl::getRegisteredOptions().lookup("nvptx-short-ptr"))
    if (option->getNumOccurrences() == 0)
      option->addOccurrence(0, option->ArgStr, "true");
}

static std::unique_ptr<llvm::TargetMachine>
createNvptxMachine(const TargetInfo &target) {
  static std::once_flag initialized;
  std::call_once(initialized, initializeNvptx);
  const llvm::Triple triple("nvptx64-nvidia-cuda");
  std::string unused;
  llvm::TargetOptions options;
  options.AllowFPOpFusion = llvm::FPOpFusion::Strict;
  return std::unique_ptr<llvm::TargetMachine>(
      llvm::TargetRegistry::lookupTarget(triple, unused)
          ->createTargetMachine(triple, target.name, getPtxVersion(target),
                                options, std::nullopt));
}

/// LLVM must not copy what threads execute together into branches that differ
/// between them. MLIR's inline assembly has no way to say so.
static void markConvergent(llvm::Module &module) {
  for (llvm::Function &function : module)
    for (llvm::Instruction &instruction : llvm::instructions(function)) {
      auto *call = dyn_cast<llvm::CallInst>(&instruction);
      if (!call || !call->isInlineAsm())
        continue;
      StringRef text =
          cast<llvm::InlineAsm>(call->getCalledOperand())->getAsmString();
      if (text.contains(".aligned") || text.contains(".sync"))
        call->setConvergent();
    }
}

/// PTX has no way to quote a name.
static bool isPtxIdentifier(StringRef name) {
  return !name.empty() && name != "_" && !llvm::isDigit(name.front()) &&
         llvm::all_of(name,
                      [](char c) { return llvm::isAlnum(c) || c == '_'; });
}

FailureOr<std::string>
lowp::translateKernels(ModuleOp module, KernelFormat format, StringRef passes) {
  auto name = module->getAttrOfType<StringAttr>(host::kTargetAttrName);
  const TargetInfo *target = name ? lookupTarget(name) : nullptr;
  ModuleOp kernels = host::getKernelsModule(module);
  if (!target || target->cpu || !kernels)
    return emitError(module.getLoc(),
                     "a lowered module needs a GPU target in '")
           << host::kTargetAttrName << "' and a nested module @"
           << host::kKernelsModuleName;
  if (format == KernelFormat::Ptx && target->isAmd())
    return emitError(module.getLoc())
           << target->name << " has no PTX; ask for LLVM IR";
  for (LLVM::LLVMFuncOp kernel : host::getKernels(module))
    if (!isPtxIdentifier(kernel.getName()))
      return emitError(kernel.getLoc(), "kernel name '")
             << kernel.getName()
             << "' is not a PTX identifier; use letters, digits and '_'";

  const std::unique_ptr<llvm::TargetMachine> machine =
      target->isAmd() ? createAmdMachine(target->name)
                      : createNvptxMachine(*target);
  llvm::LLVMContext context;
  const std::unique_ptr<llvm::Module> code =
      translateForMachine(kernels, *machine, context);
  if (!code)
    return failure();
  if (target->isAmd())
    describeForAmd(*code, *machine);
  else
    markConvergent(*code);
  if (target->isAmd() && passes == kKernelPasses)
    passes = kAmdKernelPasses;
  if (failed(optimize(module.getLoc(), *code, *machine, passes)))
    return failure();

  if (format != KernelFormat::LlvmIr && !target->isAmd())
    return generateCode(*code, *machine, llvm::CodeGenFileType::AssemblyFile);
  return printToString(*code);
}
