//===- CpuCode.cpp - Compiles lowered kernels for a CPU -------------------===//

#include "lowp/Target/CpuCode.h"

#include "Backend.h"
#include "lowp/Dialect/Host/IR/HostDialect.h"
#include "lowp/Dialect/Host/Transforms/Passes.h"

#include "llvm/IR/IRBuilder.h"
#include "llvm/MC/TargetRegistry.h"
#include "llvm/Support/TargetSelect.h"
#include "llvm/TargetParser/Host.h"

#include <mutex>

using namespace mlir;
using namespace lowp;

const CpuInfo *lowp::findRunningCpu(ModuleOp module) {
  auto name = module->getAttrOfType<StringAttr>(host::kTargetAttrName);
  const CpuInfo *cpu = name ? lookupCpu(name.getValue()) : nullptr;
  return cpu && module->hasAttr(host::kEmulatedAttrName) ? &hostCpu() : cpu;
}

static void initializeHosts() {
  llvm::InitializeNativeTarget();
  llvm::InitializeNativeTargetAsmPrinter();
#define LOWP_INITIALIZE(name)                                                  \
  LLVMInitialize##name##TargetInfo();                                          \
  LLVMInitialize##name##Target();                                              \
  LLVMInitialize##name##TargetMC();                                            \
  LLVMInitialize##name##AsmPrinter()
  LOWP_INITIALIZE(X86);
  LOWP_INITIALIZE(AArch64);
#undef LOWP_INITIALIZE
}

std::unique_ptr<llvm::TargetMachine>
lowp::createHostMachine(const CpuInfo *cpu) {
  static std::once_flag initialized;
  std::call_once(initialized, initializeHosts);
  llvm::Triple triple(llvm::sys::getProcessTriple());
  if (cpu && !cpu->architecture.empty())
    triple.setArchName(cpu->architecture);
  std::string unused;
  return std::unique_ptr<llvm::TargetMachine>(
      llvm::TargetRegistry::lookupTarget(triple, unused)
          ->createTargetMachine(triple, "generic", cpu ? cpu->features : "", {},
                                llvm::Reloc::PIC_, std::nullopt,
                                cpu ? llvm::CodeGenOptLevel::Less
                                    : llvm::CodeGenOptLevel::None));
}

/// Makes a LowpCpuKernel that takes over the kernel's name.
static llvm::Function *wrapKernel(llvm::Function &kernel) {
  llvm::IRBuilder<> b(kernel.getContext());
  const size_t count = kernel.arg_size() - 2;
  auto *wrapper = llvm::Function::Create(
      llvm::FunctionType::get(
          b.getVoidTy(),
          {b.getPtrTy(), b.getInt32Ty(), kernel.getArg(count + 1)->getType()},
          /*isVarArg=*/false),
      llvm::GlobalValue::InternalLinkage, "", kernel.getParent());
  wrapper->takeName(&kernel);
  wrapper->setDoesNotThrow();
  // A vector on the stack must not straddle two lines of the cache.
  wrapper->addFnAttr(
      llvm::Attribute::getWithStackAlignment(b.getContext(), llvm::Align(64)));
  kernel.setLinkage(llvm::GlobalValue::InternalLinkage);
  kernel.addFnAttr(llvm::Attribute::AlwaysInline);
  b.SetInsertPoint(llvm::BasicBlock::Create(b.getContext(), "", wrapper));
  SmallVector<llvm::Value *> arguments;
  for (size_t index = 0; index < count; ++index)
    arguments.push_back(b.CreateLoad(
        kernel.getArg(index)->getType(),
        b.CreateConstGEP1_64(b.getInt64Ty(), wrapper->getArg(0), index)));
  arguments.append({wrapper->getArg(1), wrapper->getArg(2)});
  b.CreateCall(&kernel, arguments);
  b.CreateRetVoid();
  return wrapper;
}

std::unique_ptr<llvm::Module>
lowp::buildCpuKernels(ModuleOp module, llvm::TargetMachine &machine,
                      llvm::LLVMContext &context, StringRef passes) {
  ModuleOp kernels = host::getKernelsModule(module);
  if (!kernels || !llvm::all_of(host::getKernels(module), [](auto kernel) {
        return !kernel.isExternal() && kernel.getNumArguments() >= 2 &&
               kernel->hasAttr(host::kCpuKernelAttrName);
      })) {
    emitError(module.getLoc(), "a module that is lowered for a CPU needs a "
                               "nested module of kernels for one");
    return nullptr;
  }
  std::unique_ptr<llvm::Module> code =
      translateForMachine(kernels, machine, context);
  if (!code)
    return nullptr;
  SmallVector<llvm::Constant *> wrappers;
  for (LLVM::LLVMFuncOp kernel : host::getKernels(module))
    wrappers.push_back(wrapKernel(*code->getFunction(kernel.getName())));
  auto *type =
      llvm::ArrayType::get(llvm::PointerType::get(context, 0), wrappers.size());
  code->getOrInsertGlobal(kCpuKernelsSymbol, type)
      ->setInitializer(llvm::ConstantArray::get(type, wrappers));
  if (failed(optimize(module.getLoc(), *code, machine, passes)))
    return nullptr;
  return code;
}

FailureOr<std::string> lowp::printCpuKernels(ModuleOp module, bool asAssembly,
                                             StringRef passes) {
  const std::unique_ptr<llvm::TargetMachine> machine =
      createHostMachine(findRunningCpu(module));
  llvm::LLVMContext context;
  const std::unique_ptr<llvm::Module> code =
      buildCpuKernels(module, *machine, context, passes);
  if (!code)
    return failure();
  if (asAssembly)
    return generateCode(*code, *machine, llvm::CodeGenFileType::AssemblyFile);
  return printToString(*code);
}
