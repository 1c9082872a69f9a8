//===- Tune.cpp - Sets up a search for schedules --------------------------===//

#include "Device.h"
#include "Trial.h"
#include "lowp/Dialect/Plan/Transforms/Tuning.h"
#include "lowp/Pipeline/Pipeline.h"
#include "lowp/Reference/Signature.h"
#include "llvm/Support/InterleavedRange.h"

using namespace mlir;
using namespace lowp;
using namespace lowp::capi;

static constexpr int64_t kDefaultCandidates = 8;
static constexpr int64_t kCpuRows[] = {1, 16, 256};
static constexpr int64_t kGpuRows[] = {1,   4,   16,  32,   64,
                                       128, 192, 256, 1024, 4096};

static LowpStatus requireRealDevice(LowpCompileOptions &options, Log log) {
  const StringRef target = options.target;
  const CpuInfo *cpu = lookupCpu(target);
  if (target == "ref" || options.placement == LOWP_ON_SIMULATOR ||
      options.placement == LOWP_ON_NO_DEVICE ||
      (cpu ? !findLacking(*cpu).empty() : !findDevice(target)))
    return log.fail(LOWP_NO_DEVICE,
                    "tuning measures time, and no device here runs " + target +
                        "; tune on a machine that has one, or for the target " +
                        lowpDefaultTarget());
  options.placement = cpu ? LOWP_ON_ANY : LOWP_ON_GPU;
  return LOWP_OK;
}

static LowpStatus listCalls(const Trial &trial, const LowpTuneOptions &given,
                            std::vector<Sizes> &calls, Log log) {
  for (const LowpSizes &call : ArrayRef(given.calls, given.callCount)) {
    if (call.count < 1 || !call.values ||
        llvm::any_of(
            ArrayRef(call.values, call.count),
            [](int64_t size) { return size < 1 || size > INT32_MAX; }))
      return log.refuse("a size must be from 1 to 2^31 - 1");
    calls.emplace_back(call.values, call.values + call.count);
  }
  func::FuncOp function = trial.parsed.function;
  for (auto [index, type] : llvm::enumerate(function.getArgumentTypes())) {
    const size_t dynamic = reference::countDynamicSizes(type);
    if (dynamic > 0 && function.getArgAttr(index, LowpDialect::kWeightAttrName))
      return log.refuse("argument " + Twine(index) +
                        " is a weight with a dynamic size; make it static");
    if (dynamic > 1 && calls.empty())
      return log.refuse("argument " + Twine(index) +
                        " has several dynamic sizes; give the sizes to time");
  }
  if (!calls.empty())
    return LOWP_OK;
  if (reference::countDynamicSizes(function.getArgumentTypes()) == 0)
    calls.emplace_back();
  else
    for (const int64_t rows : lookupCpu(trial.options.target)
                                  ? ArrayRef(kCpuRows)
                                  : ArrayRef(kGpuRows))
      calls.push_back({rows});
  return LOWP_OK;
}

static LowpStatus addInputs(Trial &trial, ArrayRef<int64_t> sizes, Log log) {
  func::FuncOp function = trial.parsed.function;
  llvm::Expected<SmallVector<Type>> types =
      reference::withSizes(function.getArgumentTypes(), sizes);
  if (!types)
    return log.refuse("a size " + llvm::toString(types.takeError()));
  SmallVector<reference::Tensor> inputs;
  if (llvm::Error error = reference::randomInputs(*types, 0).moveInto(inputs))
    return log.refuse(std::move(error));
  // These are indices, and 0 is in any range.
  for (reference::Tensor &input : inputs)
    if (input.getElementType().isIntOrIndex() && input.getElementBytes() >= 4)
      std::fill_n(input.data(), input.size() * input.getElementBytes(), 0);
  reference::randomizeGroups(function, inputs, 0);
  const SmallVector<reference::Slot> slots =
      llvm::cantFail(reference::flatten(*types));
  for (auto [index, slot] : llvm::enumerate(slots))
    if (!trial.inputs.empty() &&
        function.getArgAttr(slot.owner, LowpDialect::kWeightAttrName))
      inputs[index] = trial.inputs.front()[index];
  trial.inputs.push_back(std::move(inputs));
  return LOWP_OK;
}

static LowpStatus listPlaces(const Trial &trial, int64_t candidates,
                             std::vector<Search::Place> &places, Log log) {
  const TargetInfo &target = *lookupTarget(trial.options.target);
  const ScopedDiagnosticHandler handler = log.listen(*trial.parsed.context);
  OwningOpRef<ModuleOp> copy = trial.parsed.module.get().clone();
  PassManager passes(copy->getContext());
  buildPlanningPipeline(passes, {.target = target.name.str()});
  if (failed(passes.run(*copy)))
    return LOWP_INVALID_ARGUMENT;
  const FailureOr<SmallVector<plan::Choice>> choices =
      plan::listChoices(*copy, target);
  if (failed(choices))
    return LOWP_INVALID_ARGUMENT;
  for (const plan::Choice &choice : *choices)
    places.push_back(
        {{target.name.str(), lowpDeviceName(findDevice(target.name)),
          choice.matmul, choice.chosen, choice.chosen},
         ArrayRef(choice.rivals).take_front(candidates).vec()});
  if (places.empty())
    return log.refuse("there is nothing to tune: the function has no matmul, "
                      "or each has a lowp.schedule");
  return LOWP_OK;
}

static LowpStatus readEarlier(const char *path, Tuning &tuning, Log log) {
  if (!path)
    return LOWP_OK;
  llvm::Expected<std::string> bytes = readTuningFile(path);
  if (llvm::Error error = bytes ? parseTuning(*bytes, path).moveInto(tuning)
                                : bytes.takeError())
    return log.refuse(llvm::toString(std::move(error)) +
                      "; name a tuning file, or a new file");
  return LOWP_OK;
}

/// Drops what was measured again, and what was measured against a default that
/// this matmul no longer has.
static void mergeTuning(Tuning &tuning, const Tuning &measured,
                        ArrayRef<Search::Place> places) {
  llvm::erase_if(tuning, [&](const TunedSchedule &old) {
    bool isOfMatmul = false, isCurrent = false;
    for (const Search::Place &place : places) {
      const TunedSchedule &own = place.entry;
      if (own.target != old.target || own.matmul != old.matmul)
        continue;
      isOfMatmul = true;
      isCurrent |= own.replaces == old.replaces;
    }
    return (isOfMatmul && !isCurrent) ||
           llvm::any_of(measured, [&](const TunedSchedule &entry) {
             return entry.isInSamePlaceAs(old);
           });
  });
  llvm::append_range(tuning, measured);
}

LowpStatus lowpTune(LowpBytes source, const LowpCompileOptions *options,
                    const LowpTuneOptions *tuneOptions, const char **text,
                    LowpDiagnostics *diagnostics) {
  const Log log(diagnostics);
  if (text)
    *text = nullptr;
  if (!options || !tuneOptions || !text || !diagnostics ||
      !isReadable(source) || tuneOptions->candidates < 0 ||
      tuneOptions->callCount < 0 ||
      (tuneOptions->callCount > 0 && !tuneOptions->calls))
    return log.refuse("lowpTune needs a source, both kinds of options, a place "
                      "for the text and a list of diagnostics");
  Trial trial{StringRef(static_cast<const char *>(source.data), source.size)};
  LOWP_TRY(completeOptions(*options, trial.options, log));
  LOWP_TRY(requireRealDevice(trial.options, log));
  Tuning tuning;
  LOWP_TRY(readEarlier(std::exchange(trial.options.tuningFile, nullptr), tuning,
                       log));
  trial.options.cacheFolder = nullptr;
  LOWP_TRY(parseEntry(trial.source, trial.options, trial.parsed, log));
  LOWP_TRY(dropOtherFunctions(trial.parsed, log));

  Search search;
  LOWP_TRY(listPlaces(trial,
                      tuneOptions->candidates ? tuneOptions->candidates
                                              : kDefaultCandidates,
                      search.places, log));
  std::vector<Sizes> calls;
  LOWP_TRY(listCalls(trial, *tuneOptions, calls, log));
  for (const Sizes &sizes : calls) {
    LOWP_TRY(addInputs(trial, sizes, log));
    search.sizes.push_back(llvm::interleaved(sizes, ",").str());
  }
  search.compile = [&](const Tuning &tried) {
    return makeContender(trial, tried);
  };
  search.report = [&](int64_t done, int64_t total, const Twine &step) {
    return !tuneOptions->progress ||
           tuneOptions->progress(tuneOptions->user, done, total,
                                 step.str().c_str()) != 0;
  };
  search.warn = [&](const Twine &warning) { log.add(LOWP_WARNING, warning); };
  llvm::Expected<Tuning> measured = search.run();
  if (!measured)
    return log.refuse(measured.takeError());
  mergeTuning(tuning, *measured, search.places);
  *text = saveText(diagnostics->memory, printTuning(tuning));
  return LOWP_OK;
}
