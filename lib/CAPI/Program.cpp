//===- Program.cpp - Checks what a C caller passes, and hands it on -------===//

#include "Executor.h"
#include "lowp/Dialect/Plan/Transforms/Tuning.h"
#include "lowp/Driver/Explain.h"
#include "lowp/Target/Targets.h"

using namespace mlir;
using namespace lowp;
using namespace lowp::capi;

struct LowpProgram {
  std::shared_ptr<const Executor> executor;
};

const char *lowpGetTarget(int64_t index) {
  if (index < 0 || index > std::ssize(knownTargets()))
    return index == std::ssize(knownTargets()) + 1 ? "cpu" : nullptr;
  return index == 0 ? "ref" : knownTargets()[index - 1].name.data();
}

/// The reference runs some functions that no kernel does, if `mayFallBack`.
static LowpStatus makeExecutor(Parsed parsed, StringRef source,
                               const LowpCompileOptions &options,
                               bool mayFallBack,
                               std::unique_ptr<Executor> &executor, Log log) {
  if (StringRef(options.target) == "ref") {
    executor = makeReferenceExecutor(std::move(parsed));
    return LOWP_OK;
  }
  LowpDiagnostics reported;
  std::unique_ptr<KernelExecutor> kernels;
  const LowpStatus status = makeKernelExecutor(std::move(parsed), source,
                                               options, kernels, &reported);
  executor = std::move(kernels);
  const bool fallsBack = mayFallBack && status == LOWP_INVALID_ARGUMENT;
  for (const LowpDiagnostic &item : reported.entries)
    if (!fallsBack)
      log.add(item.severity, item.message, item.file, item.line, item.column);
    else if (item.severity == LOWP_ERROR)
      log.add(LOWP_REMARK,
              Twine("this runs on the reference interpreter, which is slow: ") +
                  item.message,
              item.file, item.line, item.column);
  if (!fallsBack)
    return status;
  Parsed again;
  LOWP_TRY(parseEntry(source, options, again, log));
  LOWP_TRY(dropOtherFunctions(again, log));
  executor = makeReferenceExecutor(std::move(again));
  return LOWP_OK;
}

LowpStatus lowpCompile(LowpBytes source, const LowpCompileOptions *options,
                       LowpProgram **program, LowpDiagnostics *diagnostics) {
  const Log log(diagnostics);
  if (program)
    *program = nullptr;
  if (!options || !program || !isReadable(source))
    return log.refuse(
        "lowpCompile needs a source, options and a place for the program");
  LowpCompileOptions complete;
  LOWP_TRY(completeOptions(*options, complete, log));
  const StringRef text(static_cast<const char *>(source.data), source.size);
  Parsed parsed;
  LOWP_TRY(parseEntry(text, complete, parsed, log));
  LOWP_TRY(dropOtherFunctions(parsed, log));
  Signature signature;
  LOWP_TRY(signature.describe(parsed.function, log));

  std::unique_ptr<Executor> executor;
  const bool mayFallBack = !options->target && lookupCpu(complete.target) &&
                           complete.placement == LOWP_ON_ANY;
  LOWP_TRY(makeExecutor(std::move(parsed), text, complete, mayFallBack,
                        executor, log));
  const Signature &kept = executor->signature = std::move(signature);
  LowpProgramInfo &info = executor->info;
  info.name = kept.name.c_str();
  info.argumentCount = kept.arguments.values.size();
  info.arguments = kept.arguments.values.data();
  info.resultCount = kept.results.values.size();
  info.results = kept.results.values.data();
  *program = new LowpProgram{std::move(executor)};
  return LOWP_OK;
}

void lowpDestroyProgram(LowpProgram *program) { delete program; }

LowpStatus lowpExplain(LowpBytes source, const LowpCompileOptions *options,
                       const char **text, LowpDiagnostics *diagnostics) {
  const Log log(diagnostics);
  if (text)
    *text = nullptr;
  if (!options || !text || !diagnostics || !isReadable(source))
    return log.refuse("lowpExplain needs a source, options, a place for the "
                      "text and a list of diagnostics");
  LowpCompileOptions complete;
  LOWP_TRY(completeOptions(*options, complete, log));
  if (!lookupTarget(complete.target))
    return log.refuse(explainUnknownTarget(complete.target));
  Parsed parsed;
  LOWP_TRY(
      parseEntry(StringRef(static_cast<const char *>(source.data), source.size),
                 complete, parsed, log));
  const ScopedDiagnosticHandler handler = log.listen(*parsed.context);
  if (complete.tuningFile)
    plan::attachTuningFile(*parsed.module, complete.tuningFile);
  const FailureOr<std::string> explanation =
      explain(*parsed.module, complete.target, parsed.function.getName());
  if (failed(explanation))
    return LOWP_INVALID_ARGUMENT;
  *text = saveText(diagnostics->memory, *explanation);
  return LOWP_OK;
}

const LowpProgramInfo *lowpGetProgramInfo(const LowpProgram *program) {
  return program ? &program->executor->info : nullptr;
}

LowpStatus lowpPrepareWeights(const LowpProgram *program, int64_t partCount,
                              const LowpArray *parts, LowpWeights **weights,
                              LowpDiagnostics *diagnostics) {
  const Log log(diagnostics);
  if (!program || !weights)
    return log.refuse(
        "lowpPrepareWeights needs a program and a place for the weights");
  *weights = nullptr;
  const Executor &executor = *program->executor;
  SmallVector<Array, 0> arrays;
  LOWP_TRY(
      executor.signature.bind(LOWP_USE_WEIGHT, partCount, parts, arrays, log));
  std::unique_ptr<LowpWeights> made;
  LOWP_TRY(executor.prepare(arrays, made, log));
  made->owner = program->executor;
  *weights = made.release();
  return LOWP_OK;
}

void lowpDestroyWeights(LowpWeights *weights) { delete weights; }

static LowpStatus invoke(const LowpProgram *program, const LowpWeights *weights,
                         int64_t partCount, const LowpArray *parts,
                         ArrayRef<Array> into,
                         std::unique_ptr<LowpResults> &results,
                         LowpDiagnostics *diagnostics) {
  const Log log(diagnostics);
  if (weights && weights->owner != program->executor)
    return log.refuse("the weights were prepared for another program");
  const Executor &executor = *program->executor;
  SmallVector<Array, 0> arrays;
  LOWP_TRY(
      executor.signature.bind(LOWP_USE_PLAIN, partCount, parts, arrays, log));
  LowpWeights *own = nullptr;
  if (!weights)
    LOWP_TRY(lowpPrepareWeights(program, partCount, parts, &own, diagnostics));
  const std::unique_ptr<LowpWeights> temporary(own);
  LOWP_TRY(executor.run(arrays, weights ? *weights : *own, into, results, log));
  results->owner = program->executor;
  return LOWP_OK;
}

LowpStatus lowpInvoke(const LowpProgram *program, const LowpWeights *weights,
                      int64_t partCount, const LowpArray *parts,
                      LowpResults **results, LowpDiagnostics *diagnostics) {
  if (!program || !results)
    return Log(diagnostics)
        .refuse("lowpInvoke needs a program and a place for the results");
  *results = nullptr;
  std::unique_ptr<LowpResults> made;
  LOWP_TRY(invoke(program, weights, partCount, parts, {}, made, diagnostics));
  *results = made.release();
  return LOWP_OK;
}

LowpStatus lowpInvokeInto(const LowpProgram *program,
                          const LowpWeights *weights, int64_t partCount,
                          const LowpArray *parts, int64_t resultCount,
                          const LowpArray *results,
                          LowpDiagnostics *diagnostics) {
  const Log log(diagnostics);
  if (!program || (!results && resultCount != 0) ||
      resultCount != std::ssize(program->executor->signature.results.parts))
    return log.refuse(
        "lowpInvokeInto needs a program and an array for each result part");
  SmallVector<Array, 2> into(resultCount);
  for (auto [index, part] :
       llvm::enumerate(program->executor->signature.results.parts))
    LOWP_TRY(Array::wrap(results + index, part.bits, "the destination",
                         into[index], log));
  std::unique_ptr<LowpResults> made;
  LOWP_TRY(invoke(program, weights, partCount, parts, into, made, diagnostics));
  for (auto [index, array] : llvm::enumerate(into))
    LOWP_TRY(array.checkDestination(made->sizes[index], log));
  for (auto [index, array] : llvm::enumerate(into))
    LOWP_TRY(made->read(index, array, log));
  return LOWP_OK;
}

const int64_t *lowpGetResultSizes(const LowpResults *results, int64_t part) {
  if (!results || part < 0 || part >= std::ssize(results->sizes))
    return nullptr;
  return results->sizes[part].data();
}

LowpStatus lowpReadResult(const LowpResults *results, int64_t part,
                          const LowpArray *to, LowpDiagnostics *diagnostics) {
  const Log log(diagnostics);
  if (!lowpGetResultSizes(results, part))
    return log.refuse("there is no result part " + Twine(part));
  Array array;
  LOWP_TRY(Array::wrap(to, results->owner->signature.results.parts[part].bits,
                       "the destination", array, log));
  LOWP_TRY(array.checkDestination(results->sizes[part], log));
  return results->read(part, array, log);
}

void lowpDestroyResults(LowpResults *results) { delete results; }
