//===- Tool.cpp - What lowp-compile and lowp-run share --------------------===//

#include "Tool.h"

#include "lowp/Conversion/Raise.h"
#include "lowp/Dialect/Host/IR/HostDialect.h"
#include "lowp/Dialect/Plan/Transforms/Tuning.h"
#include "lowp/Pipeline/Pipeline.h"
#include "lowp/Pipeline/Registration.h"
#include "lowp/Support/Source.h"
#include "lowp/Target/Hsaco.h"
#include "lowp/Target/Targets.h"

#include "mlir/Bytecode/BytecodeReader.h"
#include "mlir/Pass/PassManager.h"
#include "mlir/Support/Timing.h"
#include "llvm/Support/Signals.h"

#include <cstdlib>
#include <fcntl.h>
#include <new>
#include <sys/wait.h>
#include <unistd.h>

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

void lowp::exitOnFatalErrors() {
  // An instruction that the target lacks reaches LLVM as a fatal error.
  llvm::install_fatal_error_handler(
      [](void *, const char *reason, bool) { exitWithError(reason); });
  static constexpr const char *kNoMemory =
      "the problem is too large for this machine's memory";
  llvm::install_bad_alloc_error_handler(
      [](void *, const char *, bool) { exitWithError(kNoMemory); });
  std::set_new_handler([] { exitWithError(kNoMemory); });
}

void lowp::initializeTool() {
  exitOnFatalErrors();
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

LogicalResult lowp::vetBytecode(llvm::MemoryBufferRef file,
                                const DialectRegistry &registry) {
  constexpr int kReported = 3;
  if (!isBytecode(file))
    return success();
  const pid_t child = fork();
  if (child == 0) {
    llvm::sys::unregisterHandlers();
    const int errors = dup(STDERR_FILENO);
    dup2(open("/dev/null", O_WRONLY), STDERR_FILENO);
    llvm::Error error = rehearseBytecode(file, registry);
    dup2(errors, STDERR_FILENO);
    std::_Exit(error && failed(reportError(std::move(error))) ? kReported : 0);
  }
  int status = 0;
  if (child < 0 || waitpid(child, &status, 0) != child) {
    llvm::Error error = rehearseBytecode(file, registry);
    return error ? reportError(std::move(error)) : success();
  }
  if (WIFEXITED(status) && WEXITSTATUS(status) == kReported)
    return failure();
  return status == 0
             ? success()
             : reportError(file.getBufferIdentifier() +
                           " is bytecode that is damaged, or too large for "
                           "memory; write it again, or pass its text");
}

Source::Source()
    : files(std::make_shared<llvm::SourceMgr>()), handler(*files, &context) {
  DialectRegistry registry;
  registerToolDialects(registry);
  context.appendDialectRegistry(registry);
  context.printOpOnDiagnostic(false);
}

OwningOpRef<ModuleOp> Source::load(StringRef path) {
  auto text = loadSource(path);
  if (!text) {
    std::ignore = reportError(text.takeError());
    return nullptr;
  }
  if (failed(vetBytecode(**text, context.getDialectRegistry())))
    return nullptr;
  files->AddNewSourceBuffer(std::move(*text), SMLoc());
  return parseSource(files, context);
}

RaiseFlags::RaiseFlags(llvm::cl::OptionCategory &category)
    : raise("raise",
            llvm::cl::desc(
                "Run --lowp-raise first, on what a front end has exported"),
            llvm::cl::cat(category)),
      weights("weights", llvm::cl::CommaSeparated,
              llvm::cl::value_desc("n,n-m,n-"),
              llvm::cl::desc("With --raise, the arguments that are weights"),
              llvm::cl::cat(category)),
      dropRoundings("drop-roundings",
                    llvm::cl::desc("With --raise, also raise where that drops "
                                   "a rounding to 16 bits"),
                    llvm::cl::cat(category)) {}

LogicalResult RaiseFlags::apply(ModuleOp module) const {
  if (!raise)
    return weights.empty() && !dropRoundings
               ? success()
               : reportError("--weights and --drop-roundings need --raise");
  PassManager passes(module.getContext());
  if (failed(applyPassManagerCLOptions(passes)))
    return failure();
  passes.addPass(
      createRaisePass({{weights.begin(), weights.end()}, dropRoundings}));
  return passes.run(module);
}

LogicalResult lowp::checkTarget(StringRef target, StringRef otherTarget) {
  return lookupTarget(target)
             ? success()
             : reportError(explainUnknownTarget(target, otherTarget));
}

FailureOr<std::string> lowp::keepOnlyEntry(ModuleOp module, StringRef name) {
  llvm::Expected<std::string> entry = findEntry(module, name, "--entry");
  if (!entry)
    return reportError(entry.takeError());
  if (failed(isolateEntry(module, *entry)))
    return failure();
  return std::move(*entry);
}

LogicalResult lowp::useTuning(ModuleOp module, StringRef path,
                              StringRef device) {
  if (path.empty())
    return success();
  if (isLowered(module))
    return reportError("the module is already lowered, so --tuning cannot "
                       "change it; pass its source");
  plan::attachTuningFile(module, path, device);
  return success();
}

LogicalResult lowp::lowerForTarget(ModuleOp module, StringRef target) {
  if (isLowered(module)) {
    auto done = module->getAttrOfType<StringAttr>(host::kTargetAttrName);
    if (done && lookupTarget(done) != lookupTarget(target))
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

FailureOr<Cubin> lowp::makeCubin(StringRef ptx, StringRef target,
                                 StringRef ptxas) {
  auto assemble = [&]() -> llvm::Expected<Cubin> {
    if (lookupTarget(target)->isAmd())
      return assembleHsaco(ptx, target);
    llvm::Expected<std::string> program = findPtxas(ptxas);
    return program ? assemblePtx(ptx, target, *program) : program.takeError();
  };
  llvm::Expected<Cubin> cubin = assemble();
  if (!cubin)
    return reportError(cubin.takeError());
  for (const std::string &spill : describeSpills(cubin->report))
    llvm::errs() << "warning: " << spill << '\n';
  return std::move(*cubin);
}
