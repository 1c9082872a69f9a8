//===- Trial.cpp - Times and checks a function on a device ----------------===//

#include "Trial.h"

#include "lowp/Dialect/Plan/Transforms/Tuning.h"
#include "lowp/Reference/Check.h"
#include "lowp/Reference/Signature.h"
#include "lowp/Target/Targets.h"

#include <random>

using namespace mlir;
using namespace lowp;
using namespace lowp::capi;
using llvm::Error;
using llvm::Expected;

/// Calls take turns with copies of the weights, so that none is in a cache.
static constexpr int64_t kColdBytes = 256 << 20, kMostCopies = 32;
static constexpr double kTurnSeconds = 0.01;
static constexpr int64_t kMostCallsInTurn = 1000;
/// Of a large result, about this many rows and columns are checked.
static constexpr int64_t kCheckedLines = 64;

/// Turns the errors that `body` logs into one.
static Error attempt(function_ref<LowpStatus(Log)> body) {
  LowpDiagnostics reported;
  if (body(&reported) == LOWP_OK)
    return Error::success();
  SmallVector<StringRef> errors;
  for (const LowpDiagnostic &item : reported.entries)
    if (item.severity == LOWP_ERROR)
      errors.push_back(item.message);
  return llvm::createStringError(llvm::join(errors, "; "));
}

/// The crossings of some rows and some columns, with the first and the last.
static std::vector<bool> chooseChecked(const reference::Tensor &tensor) {
  if (tensor.size() <= kCheckedLines * kCheckedLines)
    return {};
  std::mt19937_64 random(tensor.size());
  auto choose = [&](int64_t count) {
    std::vector<int64_t> lines = {0, count - 1};
    while (std::ssize(lines) < kCheckedLines)
      lines.push_back(random() % count);
    return lines;
  };
  const int64_t width = tensor.getShape().back();
  const std::vector<int64_t> columns = choose(width);
  std::vector<bool> mask(tensor.size());
  for (const int64_t row : choose(tensor.size() / width))
    for (const int64_t column : columns)
      mask[(row * width) + column] = true;
  return mask;
}

namespace {

/// The function on the device, with copies of its weights.
struct Loaded {
  LowpStatus compile(const Trial &trial, StringRef tuning,
                     bool returnsIntermediates, Log log);
  LowpStatus addWeights(ArrayRef<Array> arrays, Log log) {
    return executor->prepare(arrays, weights.emplace_back(), log);
  }

  std::shared_ptr<KernelExecutor> executor;
  std::vector<std::unique_ptr<LowpWeights>> weights;
};

class DeviceContender final : public Contender {
public:
  DeviceContender(const Trial &trial, const Tuning &tuning)
      : trial(trial), tuning(printTuning(tuning)),
        needed(reference::getNeededIntermediates(trial.parsed.function)),
        calls(trial.inputs.size()) {}

  LowpStatus compile(Log log) {
    return timed.compile(trial, tuning, /*returnsIntermediates=*/false, log);
  }

  Expected<std::string> describe(size_t size) override {
    Measurement measured;
    if (Error error = run(size, 0, measured))
      return error;
    return measured.schedules;
  }

  Error check(size_t size) override {
    return attempt([&](Log log) { return compare(size, log); });
  }

  Expected<double> time(size_t size) override {
    Measurement measured;
    if (Error error = attempt([&](Log log) { return makeCopies(log); }))
      return error;
    if (calls[size] == 0) {
      if (Error error = run(size, 1, measured))
        return error;
      calls[size] = std::clamp<double>(kTurnSeconds / measured.seconds, 1,
                                       kMostCallsInTurn);
    }
    if (Error error = run(size, calls[size], measured))
      return error;
    return measured.seconds;
  }

  void freeMemory() override { timed.weights.clear(); }

private:
  LowpStatus makeCopies(Log log);
  Error run(size_t size, int64_t count, Measurement &measured);
  LowpStatus compare(size_t size, Log log);

  const Trial &trial;
  std::string tuning;
  SmallVector<Value> needed;
  /// The second also returns `needed`, and is there only if that has any.
  Loaded timed, checked;
  /// In one turn, for each size; 0 until it is known.
  std::vector<int64_t> calls;
  size_t nextCopy = 0;
};

} // namespace

static SmallVector<Array, 0> viewInputs(const Trial &trial, size_t size) {
  return llvm::map_to_vector<0>(trial.inputs[size], viewTensor);
}

LowpStatus Loaded::compile(const Trial &trial, StringRef tuning,
                           bool returnsIntermediates, Log log) {
  Parsed parsed;
  LOWP_TRY(parseEntry(trial.source, trial.options, parsed, log));
  LOWP_TRY(dropOtherFunctions(parsed, log));
  if (returnsIntermediates)
    reference::appendResults(
        parsed.function, reference::getNeededIntermediates(parsed.function));
  plan::attachTuning(*parsed.module, tuning, "in memory", /*device=*/"");
  Signature signature;
  LOWP_TRY(signature.describe(parsed.function, log));
  std::unique_ptr<KernelExecutor> made;
  LOWP_TRY(makeKernelExecutor(std::move(parsed), trial.source, trial.options,
                              made, log));
  executor = std::move(made);
  executor->signature = std::move(signature);
  return addWeights(viewInputs(trial, 0), log);
}

LowpStatus DeviceContender::makeCopies(Log log) {
  int64_t bytes = 0;
  for (auto [part, tensor] : llvm::zip_equal(
           timed.executor->signature.arguments.parts, trial.inputs.front()))
    if (part.use == LOWP_USE_WEIGHT)
      bytes += tensor.size() * part.bits / 8;
  const int64_t copies =
      bytes > 0
          ? std::min(llvm::divideCeilSigned(kColdBytes, bytes), kMostCopies)
          : 1;
  while (std::ssize(timed.weights) < copies)
    LOWP_TRY(timed.addWeights(viewInputs(trial, 0), log));
  return LOWP_OK;
}

Error DeviceContender::run(size_t size, int64_t count, Measurement &measured) {
  std::vector<const LowpWeights *> weights;
  while (std::ssize(weights) <= count)
    weights.push_back(timed.weights[nextCopy++ % timed.weights.size()].get());
  return attempt([&](Log log) {
    return timed.executor->measure(viewInputs(trial, size), weights, measured,
                                   log);
  });
}

LowpStatus DeviceContender::compare(size_t size, Log log) {
  if (!needed.empty() && !checked.executor)
    LOWP_TRY(
        checked.compile(trial, tuning, /*returnsIntermediates=*/true, log));
  const Loaded &loaded = needed.empty() ? timed : checked;
  std::unique_ptr<LowpResults> made;
  LOWP_TRY(loaded.executor->run(viewInputs(trial, size),
                                *loaded.weights.front(), {}, made, log));
  made->owner = loaded.executor;

  func::FuncOp function = trial.parsed.function;
  SmallVector<Type> types(function.getResultTypes());
  llvm::append_range(types, ValueRange(needed).getTypes());
  SmallVector<reference::DeviceResult> results;
  const SmallVector<reference::Slot> slots =
      llvm::cantFail(reference::flatten(types));
  for (auto [index, slot] : llvm::enumerate(slots)) {
    reference::Tensor values, packed;
    for (reference::Tensor *tensor : {&values, &packed})
      if (Error error = reference::Tensor::create(slot.type.getElementType(),
                                                  made->sizes[index])
                            .moveInto(*tensor))
        return log.fail(LOWP_OUT_OF_MEMORY, llvm::toString(std::move(error)));
    // Reading leaves the rest of a narrow element's byte as it was.
    const LowpPart &part = loaded.executor->signature.results.parts[index];
    LOWP_TRY(made->read(index, viewTensor(packed), log));
    copyElements(viewTensor(packed), viewTensor(values), part.bits,
                 getExtension(part));
    results.push_back({values, chooseChecked(values)});
  }
  SmallVector<reference::DeviceIntermediate> intermediates;
  for (const Value value : llvm::reverse(needed)) {
    auto [values, mask] = results.pop_back_val();
    intermediates.push_back({value, values, mask});
  }

  const ScopedDiagnosticHandler handler = log.listen(*trial.parsed.context);
  const FailureOr<SmallVector<reference::Report>> reports = reference::check(
      function, trial.inputs[size], results, intermediates,
      reference::Fp8Cores::ofSm(lookupTarget(trial.options.target)->sm));
  if (failed(reports))
    return LOWP_INVALID_ARGUMENT;
  for (const reference::Report &report : *reports)
    if (!report.passed())
      return log.refuse("its values are wrong, which is a fault of lowp's: " +
                        report.summary());
  return LOWP_OK;
}

Expected<std::unique_ptr<Contender>> capi::makeContender(const Trial &trial,
                                                         const Tuning &tuning) {
  auto contender = std::make_unique<DeviceContender>(trial, tuning);
  if (Error error = attempt([&](Log log) { return contender->compile(log); }))
    return error;
  return contender;
}
