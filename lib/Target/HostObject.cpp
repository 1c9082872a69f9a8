//===- HostObject.cpp - Compiles host code and the module's descriptor ----===//

#include "lowp/Target/HostCode.h"

#include "Backend.h"
#include "lowp/Dialect/Host/IR/HostDialect.h"
#include "lowp/Dialect/Host/Transforms/Passes.h"
#include "lowp/Target/CpuCode.h"

#include "mlir/Pass/PassManager.h"
#include "llvm/IR/Constants.h"
#include "llvm/Linker/Linker.h"
#include "llvm/Support/BLAKE3.h"

using namespace mlir;
using namespace lowp;

static_assert(static_cast<int>(host::Use::Weight) == LOWP_USE_WEIGHT &&
              static_cast<int>(host::Use::Prepared) == LOWP_USE_PREPARED);

namespace {

/// The fields of a LowpKernel.
struct KernelRecord {
  std::string name;
  std::string parameters;
  std::string schedule;
  int64_t threads;
  int64_t sharedBytes;
};

/// Lays out the structs of Descriptor.h as constants of an LLVM module.
class DescriptorWriter {
public:
  DescriptorWriter(llvm::Module &code, bool sharesConstants)
      : code(code), sharesConstants(sharesConstants) {}

  llvm::GlobalVariable *write(ModuleOp module, ArrayRef<KernelRecord> kernels,
                              const KernelImages &images);

private:
  using Constants = SmallVector<llvm::Constant *>;

  llvm::Constant *getInteger(uint64_t value) {
    return llvm::ConstantInt::get(llvm::Type::getInt64Ty(code.getContext()),
                                  value);
  }
  llvm::Constant *getStruct(ArrayRef<llvm::Constant *> fields) {
    return llvm::ConstantStruct::getAnon(code.getContext(), fields);
  }
  llvm::GlobalVariable *addGlobal(llvm::Constant *value);
  /// A pointer to a copy of `text` and a terminating zero.
  llvm::Constant *addText(StringRef text) {
    return addGlobal(
        llvm::ConstantDataArray::getString(code.getContext(), text));
  }
  /// A pointer to an array. With no padding anywhere, a struct is one.
  llvm::Constant *addArray(ArrayRef<llvm::Constant *> elements) {
    return addGlobal(getStruct(elements));
  }
  llvm::Constant *getBytes(StringRef bytes) {
    return getStruct({addText(bytes), getInteger(bytes.size())});
  }
  llvm::Constant *getConstant(DenseElementsAttr constant);
  llvm::Constant *addParts(ArrayAttr parts);
  llvm::Constant *getEntry(DictionaryAttr entry);

  llvm::Module &code;
  bool sharesConstants;
};

} // namespace

llvm::GlobalVariable *DescriptorWriter::addGlobal(llvm::Constant *value) {
  auto *global =
      new llvm::GlobalVariable(code, value->getType(), /*isConstant=*/true,
                               llvm::GlobalValue::PrivateLinkage, value);
  global->setAlignment(llvm::Align(16)); // The driver reads a cubin in place.
  return global;
}

llvm::Constant *DescriptorWriter::addParts(ArrayAttr parts) {
  Constants records;
  for (const host::PartAttr part : parts.getAsRange<host::PartAttr>()) {
    Constants sizes;
    for (const int64_t size : part.getType().getShape())
      sizes.push_back(
          getInteger(ShapedType::isDynamic(size) ? LOWP_DYNAMIC : size));
    records.push_back(getStruct(
        {addText(printToString(part.getType().getElementType())),
         addText(stringifyRole(part.getRole())), getInteger(part.getOwner()),
         getInteger(static_cast<uint64_t>(part.getUse())),
         getInteger(part.getStorageBits()), getInteger(sizes.size()),
         addArray(sizes)}));
  }
  return addArray(records);
}

llvm::Constant *DescriptorWriter::getEntry(DictionaryAttr entry) {
  auto getFunction = [&](StringRef phase) {
    return code.getFunction(entry.getAs<FlatSymbolRefAttr>(phase).getValue());
  };
  auto arguments = entry.getAs<ArrayAttr>("arguments");
  auto results = entry.getAs<ArrayAttr>("results");
  return getStruct(
      {addText(entry.getAs<StringAttr>("name")), getInteger(arguments.size()),
       addParts(arguments), getInteger(results.size()), addParts(results),
       getFunction("run"), getFunction("prepare"), getFunction("unprepare")});
}

/// A splat attribute stores only one element.
static std::string getConstantBytes(DenseElementsAttr constant) {
  const StringRef stored(constant.getRawData().data(),
                         constant.getRawData().size());
  if (!constant.isSplat())
    return stored.str();
  std::string bytes;
  bytes.reserve(stored.size() * constant.size());
  for (int64_t index = 0; index < constant.size(); ++index)
    bytes += stored;
  return bytes;
}

llvm::Constant *DescriptorWriter::getConstant(DenseElementsAttr constant) {
  const std::string bytes = getConstantBytes(constant);
  if (!sharesConstants)
    return getBytes(bytes);
  const std::string name =
      "lowp_constant_" +
      llvm::toHex(llvm::BLAKE3::hash(llvm::arrayRefFromStringRef(bytes)));
  llvm::GlobalVariable *global = code.getNamedGlobal(name);
  if (!global) {
    global = cast<llvm::GlobalVariable>(addText(bytes));
    global->setName(name);
    global->setLinkage(llvm::GlobalValue::LinkOnceODRLinkage);
    global->setVisibility(llvm::GlobalValue::HiddenVisibility);
    global->setComdat(code.getOrInsertComdat(name));
  }
  return getStruct({global, getInteger(bytes.size())});
}

llvm::GlobalVariable *DescriptorWriter::write(ModuleOp module,
                                              ArrayRef<KernelRecord> kernels,
                                              const KernelImages &images) {
  Constants entries;
  for (const Attribute entry :
       module->getAttrOfType<ArrayAttr>(host::kEntriesAttrName))
    entries.push_back(getEntry(cast<DictionaryAttr>(entry)));
  Constants records;
  for (const KernelRecord &kernel : kernels)
    records.push_back(
        getStruct({addText(kernel.name), addText(kernel.parameters),
                   addText(kernel.schedule), getInteger(kernel.threads),
                   getInteger(kernel.sharedBytes)}));
  Constants constants;
  for (const Attribute constant :
       module->getAttrOfType<ArrayAttr>(host::kConstantsAttrName))
    constants.push_back(getConstant(cast<DenseElementsAttr>(constant)));

  StringRef target = module->getAttrOfType<StringAttr>(host::kTargetAttrName);
  llvm::Constant *image = nullptr;
  if (const CpuInfo *cpu = findRunningCpu(module)) {
    target = cpu->name;
    image = getStruct({code.getNamedGlobal(kCpuKernelsSymbol),
                       getInteger(kernels.size() * sizeof(void *))});
  }
  return addGlobal(getStruct(
      {getInteger(LOWP_ABI_VERSION), addText(target), addText(images.ptx),
       image ? image : getBytes(images.cubin), getInteger(entries.size()),
       addArray(entries), getInteger(records.size()), addArray(records),
       getInteger(constants.size()), addArray(constants)}));
}

static FailureOr<KernelRecord> describeKernel(LLVM::LLVMFuncOp kernel) {
  auto threads = kernel->getAttrOfType<IntegerAttr>("lowp_tile.threads");
  auto shared = kernel->getAttrOfType<IntegerAttr>("lowp_tile.shared_bytes");
  if (!threads || !shared)
    return emitError(kernel.getLoc(), "kernel @")
           << kernel.getName()
           << " needs 'lowp_tile.threads' and 'lowp_tile.shared_bytes'";
  KernelRecord record{kernel.getName().str(), "", "", threads.getInt(),
                      shared.getInt()};
  if (kernel->hasAttr(host::kCpuKernelAttrName))
    record.threads = 1;
  for (const Type type : host::getLaunchedTypes(kernel)) {
    if (type.isInteger())
      record.parameters += type.isInteger(64) ? 'l' : 'i';
    else if (type.isF32())
      record.parameters += 'f';
    else
      record.parameters +=
          type == host::getPointerType(type.getContext()) ? 'p' : 'm';
  }
  if (auto extra =
          kernel->getAttrOfType<IntegerAttr>("lowp_tile.producer_threads"))
    record.threads += extra.getInt();
  if (const Attribute schedule = kernel->getAttr("lowp.schedule"))
    record.schedule = printToString(schedule);
  return record;
}

/// Host code is long and quick to run, so it is not worth optimizing.
static void addCpuKernels(llvm::Module &code,
                          std::unique_ptr<llvm::Module> kernels) {
  for (llvm::Function &function : code) {
    function.addFnAttr(llvm::Attribute::OptimizeNone);
    function.addFnAttr(llvm::Attribute::NoInline);
  }
  llvm::Linker::linkModules(code, std::move(kernels));
  code.getNamedGlobal(kCpuKernelsSymbol)
      ->setLinkage(llvm::GlobalValue::PrivateLinkage);
}

FailureOr<std::string> lowp::emitHostObject(OwningOpRef<ModuleOp> module,
                                            const KernelImages &images) {
  return emitHostObject(std::move(module), images, {LOWP_DESCRIPTOR_SYMBOL});
}

FailureOr<std::string> lowp::emitHostObject(OwningOpRef<ModuleOp> module,
                                            const KernelImages &images,
                                            ArrayRef<std::string> symbols) {
  SmallVector<KernelRecord> kernels;
  for (const LLVM::LLVMFuncOp kernel : host::getKernels(*module)) {
    FailureOr<KernelRecord> record = describeKernel(kernel);
    if (failed(record))
      return failure();
    kernels.push_back(std::move(*record));
  }
  PassManager passes(module->getContext());
  passes.addPass(host::createHostToLLVM());
  if (failed(passes.run(*module)))
    return failure();

  const CpuInfo *cpu = findRunningCpu(*module);
  const std::unique_ptr<llvm::TargetMachine> machine = createHostMachine(cpu);
  llvm::LLVMContext context;
  std::unique_ptr<llvm::Module> cpuKernels =
      cpu ? buildCpuKernels(*module, *machine, context, kCpuKernelPasses)
          : nullptr;
  if (cpu && !cpuKernels)
    return failure();
  if (ModuleOp nested = host::getKernelsModule(*module))
    nested.erase();
  const std::unique_ptr<llvm::Module> code =
      translateForMachine(*module, *machine, context);
  if (!code)
    return failure();
  if (cpu)
    addCpuKernels(*code, std::move(cpuKernels));
  // Only an object that is alone in its library has just the usual symbol.
  const bool isAlone =
      symbols.size() == 1 && symbols.front() == LOWP_DESCRIPTOR_SYMBOL;
  llvm::GlobalVariable *descriptor =
      DescriptorWriter(*code, !isAlone).write(*module, kernels, images);
  descriptor->setName(symbols.front());
  descriptor->setLinkage(llvm::GlobalValue::ExternalLinkage);
  for (const std::string &symbol : symbols.drop_front())
    llvm::GlobalAlias::create(symbol, descriptor);
  return generateCode(*code, *machine, llvm::CodeGenFileType::ObjectFile);
}
