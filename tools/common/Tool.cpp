//===- Tool.cpp - What lowp-compile and lowp-run share --------------------===//

#include "Tool.h"

#include "lowp/Dialect/Host/IR/HostDialect.h"
#include "lowp/Pipeline/Pipeline.h"
#include "lowp/Pipeline/Registration.h"
#include "lowp/Support/Source.h"
#include "lowp/Target/Targets.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Parser/Parser.h"
#include "mlir/Pass/PassManager.h"
#include "mlir/Support/Timing.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/Signals.h"

#include <cstdlib>
#include <new>

using namespace mlir;
using namespace lowp;

LogicalResult lowp::reportError(const Twine &message) {
  llvm::errs() << "error: " << message << '\n';
  return failure();
}

LogicalResult lowp::reportError(llvm::Error error) {
  return reportError(llvm::toString(std::move(error)));
}

[[noreturn]] static void exitWithError(const char *message) {
  llvm::errs() << "error: " << message << '\n';
  llvm::sys::RunInterruptHandlers(); // Removes half-written outputs.
  std::_Exit(EXIT_FAILURE);
}

void lowp::initializeTool() {
  // An instruction that the target lacks reaches LLVM as a fatal error.
  llvm::install_fatal_error_handler(
      [](void *, const char *reason, bool) { exitWithError(reason); });
  static constexpr const char *kNoMemory =
      "the problem is too large for this machine's memory";
  llvm::install_bad_alloc_error_handler(
      [](void *, const char *, bool) { exitWithError(kNoMemory); });
  std::set_new_handler([] { exitWithError(kNoMemory); });

  if (llvm::cl::Option *stats =
          llvm::cl::getRegisteredOptions().lookup("stats"))
    stats->removeArgument();
  registerPassManagerCLOptions();
  registerDefaultTimingManagerCLOptions();
}

LogicalResult lowp::parseOptions(int argc, char **argv,
                                 llvm::cl::OptionCategory &category,
                                 StringRef overview) {
  llvm::cl::HideUnrelatedOptions(category);
  llvm::cl::SetVersionPrinter([](raw_ostream &stream) {
    stream << "lowp " LOWP_VERSION " on LLVM " LLVM_VERSION_STRING "\n";
  });
  std::string problem;
  llvm::raw_string_ostream stream(problem);
  if (llvm::cl::ParseCommandLineOptions(argc, argv, overview, &stream))
    return success();
  return reportError(problem.empty() ? "bad command line; see --help"
                                     : StringRef(problem).rtrim());
}

Source::Source()
    : files(std::make_shared<llvm::SourceMgr>()), handler(*files, &context) {
  DialectRegistry registry;
  registerDialects(registry);
  context.appendDialectRegistry(registry);
  context.printOpOnDiagnostic(false);
}

OwningOpRef<ModuleOp> Source::load(StringRef path) {
  auto text = loadSource(path);
  if (!text) {
    std::ignore = reportError(text.takeError());
    return nullptr;
  }
  files->AddNewSourceBuffer(std::move(*text), SMLoc());
  return parseSourceFile<ModuleOp>(files, &context);
}

LogicalResult lowp::checkGpuTarget(StringRef target, StringRef otherTargets) {
  if (lookupTarget(target))
    return success();
  SmallVector<StringRef> names;
  if (!otherTargets.empty())
    names.push_back(otherTargets);
  for (const TargetInfo &known : knownTargets())
    names.push_back(known.name);
  const std::string remedy =
      "; pass --target with one of " + llvm::join(names, ", ");
  if (target.empty())
    return reportError("no target is given" + remedy);
  if (target == "ref")
    return reportError("target 'ref' is an interpreter, and has no code to "
                       "emit" +
                       remedy);
  if (llvm::is_contained({"cpu", "sm_100a", "sm_120a", "gfx1100", "gfx1151"},
                         target))
    return reportError("target '" + target + "' has no back end yet" + remedy);
  return reportError("unknown target '" + target + "'" + remedy);
}

bool lowp::isLowered(ModuleOp module) {
  return module->hasAttr(host::kTargetAttrName) &&
         module.getOps<func::FuncOp>().empty();
}

FailureOr<std::string> lowp::keepOnlyEntry(ModuleOp module, StringRef name) {
  SmallVector<StringRef> names;
  SmallVector<Operation *> functions;
  for (Operation &op : module.getOps()) {
    if (auto entry = dyn_cast<host::EntryOp>(op))
      names.push_back(entry.getFunctionName());
    else if (auto function = dyn_cast<func::FuncOp>(op);
             function && !function.isExternal())
      names.push_back(function.getName());
    else
      continue;
    functions.push_back(&op);
  }
  if (names.empty())
    return reportError("the module has no function with a body");
  if (name.empty())
    name = names.size() == 1 ? names.front() : "main";
  const auto *found = llvm::find(names, name);
  if (found == names.end())
    return reportError("the module has no function @" + name +
                       "; pass --entry with one of " + llvm::join(names, ", "));

  // A function that is called stays, so that the module still verifies.
  Operation *kept = functions[found - names.begin()];
  for (Operation *function : functions)
    if (function != kept &&
        (isa<host::EntryOp>(function) ||
         SymbolTable::symbolKnownUseEmpty(function, module)))
      function->erase();
  return name.str();
}

LogicalResult lowp::lowerForTarget(ModuleOp module, StringRef target) {
  if (isLowered(module)) {
    auto done = module->getAttrOfType<StringAttr>(host::kTargetAttrName);
    if (done && done != target)
      return reportError("the module is already lowered for " +
                         done.getValue() + ", and cannot be compiled for " +
                         target);
    return success();
  }
  PassManager passes(module.getContext());
  if (failed(applyPassManagerCLOptions(passes)))
    return failure();
  applyDefaultTimingPassManagerCLOptions(passes);
  buildPipeline(passes, {.target = target.str()});
  return passes.run(module);
}
