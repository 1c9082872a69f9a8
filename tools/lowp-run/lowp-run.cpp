//===- lowp-run.cpp - Runs a function, and checks it ----------------------===//

#include "Execute.h"
#include "Options.h"
#include "OutputFile.h"
#include "Tool.h"
#include "lowp/Dialect/Host/IR/HostDialect.h"
#include "lowp/Reference/Interpreter.h"
#include "lowp/Reference/Signature.h"
#include "lowp/Target/Targets.h"

#include "llvm/Support/Format.h"

using namespace mlir;
using namespace lowp;
using namespace lowp::run;
using reference::Tensor;

constexpr int64_t kDefaultDynamicSize = 16;
constexpr int64_t kValuesShown = 6;

/// In a lowered module each part stands for a whole argument or result.
static FunctionType getPartSignature(host::EntryOp entry) {
  auto getTypes = [](ArrayAttr parts) {
    return llvm::map_to_vector(
        parts.getAsRange<host::PartAttr>(),
        [](host::PartAttr part) -> Type { return part.getType(); });
  };
  return FunctionType::get(entry.getContext(),
                           getTypes(entry.getArgumentParts()),
                           getTypes(entry.getResultParts()));
}

namespace {

/// One run of the tool. Each step prints its own errors.
class Runner {
public:
  Runner(const Options &options, ModuleOp module)
      : options(options), module(module),
        log(options.stats == "-" || llvm::is_contained(options.outputs, "-")
                ? llvm::errs()
                : llvm::outs()) {}

  LogicalResult run();

private:
  LogicalResult findFunction();
  LogicalResult openOutputs();
  LogicalResult makeInputs();
  LogicalResult interpret();
  LogicalResult runOnDevice();
  /// Runs the function, with `extra` as further results. Only a run that
  /// `isDescribed` gives remarks, notes and counts.
  LogicalResult runVariant(ArrayRef<Value> extra, bool isDescribed);
  void printLaunches(ArrayRef<Launch> launches);
  void printResults();
  LogicalResult checkResults();
  LogicalResult writeOutputs();

  const Options &options;
  ModuleOp module;
  raw_ostream &log;

  /// Null in a lowered module.
  func::FuncOp function;
  FunctionType signature;
  SmallVector<reference::Slot> resultSlots;
  /// Those of --output, then that of --stats.
  SmallVector<std::unique_ptr<OutputFile>> files;
  SmallVector<Tensor> inputs;
  SmallVector<WantedResult> wanted;
  SmallVector<reference::DeviceResult> results;
  /// The text of --stats.
  std::string stats;
  SmallVector<reference::DeviceIntermediate> intermediates;
};

} // namespace

LogicalResult Runner::findFunction() {
  const FailureOr<std::string> name = keepOnlyEntry(module, options.entry);
  if (failed(name))
    return failure();
  function = module.lookupSymbol<func::FuncOp>(*name);
  if (!function && (options.check || options.isReference()))
    return reportError("the module is already lowered, so the reference cannot "
                       "run it; pass its source");
  signature = function
                  ? function.getFunctionType()
                  : getPartSignature(*module.getOps<host::EntryOp>().begin());
  if (llvm::Error error =
          reference::flatten(signature.getResults()).moveInto(resultSlots))
    return reportError(std::move(error));
  return success();
}

LogicalResult Runner::openOutputs() {
  SmallVector<StringRef> paths(options.outputs.begin(), options.outputs.end());
  if (!paths.empty() && paths.size() != resultSlots.size()) {
    auto names = llvm::map_range(resultSlots, [](const reference::Slot &slot) {
      return slot.describe("result");
    });
    return reportError("--output gives " + Twine(paths.size()) +
                       " files, but the function needs " +
                       Twine(resultSlots.size()) + ": " +
                       llvm::join(names, ", "));
  }
  if (options.stats.getNumOccurrences() > 0)
    paths.push_back(options.stats);
  for (const StringRef path : paths)
    if (llvm::Error error =
            OutputFile::open(path).moveInto(files.emplace_back()))
      return reportError(std::move(error));
  return success();
}

LogicalResult Runner::makeInputs() {
  SmallVector<int64_t> sizes(options.sizes.begin(), options.sizes.end());
  if (sizes.empty() && reference::countDynamicSizes(signature.getInputs()) > 0)
    sizes.push_back(kDefaultDynamicSize);
  llvm::Expected<SmallVector<Type>> sized =
      reference::withSizes(signature.getInputs(), sizes);
  if (!sized)
    return reportError("--size " + llvm::toString(sized.takeError()));
  llvm::Expected<SmallVector<Tensor>> made =
      options.inputs.empty()
          ? reference::randomInputs(*sized, options.seed)
          : reference::readInputs(signature.getInputs(), options.inputs);
  if (!made)
    return reportError(made.takeError());
  inputs = std::move(*made);
  if (function && options.inputs.empty())
    reference::randomizeGroups(function, inputs, options.seed);
  return success();
}

LogicalResult Runner::interpret() {
  log << "device: the reference interpreter\n";
  FailureOr<SmallVector<Tensor>> computed =
      reference::interpret(function, inputs);
  if (failed(computed))
    return failure();
  for (Tensor &result : *computed)
    results.push_back({std::move(result), {}});
  llvm::raw_string_ostream stream(stats);
  writeStats(stream, Program().device, {}, options.countOnly);
  return success();
}

LogicalResult Runner::runVariant(ArrayRef<Value> extra, bool isDescribed) {
  IRMapping copies;
  OwningOpRef<ModuleOp> copy = cast<ModuleOp>(module->clone(copies));
  SmallVector<WantedResult> parts = wanted;
  if (function)
    for (auto [part, tie] :
         llvm::zip(parts, reference::findTiedSlots(function)))
      part = {part.elementType, part.whole || tie.has_value(), tie};
  for (const Value value : extra) {
    parts.push_back({getElementTypeOrSelf(value), /*whole=*/true});
    reference::appendResults(
        cast<func::FuncOp>(copies.lookup(function.getOperation())),
        copies.lookup(value));
  }

  const ScopedDiagnosticHandler remarks(
      module.getContext(), [&](Diagnostic &diagnostic) {
        return success(!isDescribed &&
                       diagnostic.getSeverity() == DiagnosticSeverity::Remark);
      });
  if (options.emulatesCpu() && function)
    (*copy)->setAttr(host::kEmulatedAttrName,
                     UnitAttr::get(copy->getContext()));
  Program program;
  if (failed(lowerForTarget(*copy, options.target)) ||
      failed(loadProgram(std::move(copy), options.getLoadOptions(), program,
                         isDescribed ? log : llvm::nulls())))
    return failure();
  log.flush();
  llvm::Expected<Execution> execution = execute(
      program, inputs, parts, options.sampleBlocks, /*printNotes=*/isDescribed);
  if (!execution)
    return reportError(execution.takeError());
  for (const Value value : llvm::reverse(extra))
    intermediates.push_back({value, execution->results.pop_back_val().values});
  results = std::move(execution->results);
  if (!isDescribed)
    return success();
  printLaunches(execution->launches);
  if (options.stats.getNumOccurrences() > 0) {
    llvm::raw_string_ostream stream(stats);
    writeStats(stream, program.device, execution->launches, options.countOnly);
  }
  return success();
}

LogicalResult Runner::runOnDevice() {
  if (!options.tuning.empty() &&
      failed(useTuning(module, options.tuning,
                       nameDevice(options.getLoadOptions()))))
    return failure();
  for (const reference::Slot &slot : resultSlots)
    wanted.push_back({slot.type.getElementType()});

  // The check judges each kernel on what it really received, so the values that
  // pass between kernels become results too.
  SmallVector<Value> extra;
  if (options.check) {
    const ValueRange returned = function.front().getTerminator()->getOperands();
    for (const Value value : reference::getNeededIntermediates(function)) {
      if (!llvm::is_contained(returned, value))
        extra.push_back(value);
      for (auto [slot, result] : llvm::zip(resultSlots, wanted))
        result.whole |= returned[slot.owner] == value;
    }
  }
  // Counts and launches are those of the function as it was written.
  const bool runsTwice =
      !extra.empty() &&
      (options.printSchedule || options.stats.getNumOccurrences() > 0);
  if (runsTwice && failed(runVariant({}, /*isDescribed=*/true)))
    return failure();
  return runVariant(extra, /*isDescribed=*/!runsTwice);
}

void Runner::printLaunches(ArrayRef<Launch> launches) {
  for (const Launch &launch : launches) {
    const LowpKernel &kernel = *launch.kernel;
    if (options.printSchedule) {
      log << (launch.isPrepare ? "prepare: " : "launch: ") << kernel.name
          << ", " << launch.blocks << " blocks of " << kernel.threads
          << " threads, " << kernel.sharedBytes << " shared bytes\n";
      if (*kernel.schedule)
        log << "schedule: " << kernel.schedule << '\n';
    }
    if (launch.isSampled)
      log << "sample: " << 3 * uint64_t{options.sampleBlocks} << " of "
          << launch.blocks << " blocks of " << kernel.name << '\n';
  }
}

void Runner::printResults() {
  for (auto [slot, result] : llvm::zip(resultSlots, results)) {
    const Tensor &values = result.values;
    log << slot.describe("result") << ": "
        << slot.type.clone(values.getShape());
    if (result.written.empty() && !options.countOnly && values.size() > 0) {
      log << " =";
      for (int64_t at = 0; at < std::min(values.size(), kValuesShown); ++at)
        log << llvm::format(" %g", values.get(at));
      log << (values.size() > kValuesShown ? " ..." : "");
    }
    log << '\n';
  }
}

LogicalResult Runner::checkResults() {
  for (auto [slot, result] : llvm::zip(resultSlots, results)) {
    if (result.written.empty())
      continue;
    const int64_t written = llvm::count(result.written, true);
    if (written == 0)
      return reportError("the sampled blocks wrote nothing of " +
                         slot.describe("result") +
                         ", so there is nothing to check; raise "
                         "--sample-blocks");
    log << "sample: " << written << " of " << result.values.size()
        << " elements of " << slot.describe("result") << " are checked\n";
  }
  const TargetInfo *target = lookupTarget(options.target);
  const FailureOr<SmallVector<reference::Report>> reports =
      reference::check(function, inputs, results, intermediates,
                       reference::Fp8Cores::ofSm(target ? target->sm : 0));
  if (failed(reports))
    return failure();
  bool passed = true;
  for (const reference::Report &report : *reports) {
    passed &= report.passed();
    if (report.passed())
      log << "check: " << report.summary() << '\n';
    else
      std::ignore = reportError("check failed: " + report.summary());
  }
  return success(passed);
}

LogicalResult Runner::writeOutputs() {
  for (size_t index = 0; index < options.outputs.size(); ++index)
    reference::writeNpy(files[index]->stream(), results[index].values);
  if (files.size() > options.outputs.size())
    files.back()->stream() << stats;
  for (auto step : {&OutputFile::finish, &OutputFile::commit})
    for (const std::unique_ptr<OutputFile> &file : files)
      if (llvm::Error error = ((*file).*step)())
        return reportError(std::move(error));
  return success();
}

LogicalResult Runner::run() {
  if (failed(findFunction()) || failed(openOutputs()) || failed(makeInputs()) ||
      failed(options.isReference() ? interpret() : runOnDevice()))
    return failure();
  if (!options.check && options.outputs.empty())
    printResults();
  if (options.check && failed(checkResults()))
    return failure();
  return writeOutputs();
}

int main(int argc, char **argv) {
  initializeTool();
  Options options;
  if (failed(parseOptions(argc, argv, options.category,
                          "Runs a lowp function, and checks its results\n")) ||
      failed(options.verify()))
    return 1;
  Source source;
  const OwningOpRef<ModuleOp> module = source.load(options.source);
  return module && succeeded(options.raise.apply(*module)) &&
                 succeeded(Runner(options, *module).run())
             ? 0
             : 1;
}
