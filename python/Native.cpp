//===- Native.cpp - The C API as the module lowp._native ------------------===//
//
// It adds no rule of its own. lowp/_native.pyi has the types, and
// lowp/_calls.py is its main user. An array comes as an address, so the caller
// keeps it alive.
//
//===----------------------------------------------------------------------===//

#include "Values.h"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <span>

using namespace lowp::python;

namespace {

using Diagnostics = Handle<LowpDiagnostics, lowpDestroyDiagnostics>;
using Results = Handle<LowpResults, lowpDestroyResults>;

} // namespace

static const char *toCString(const std::string &text) {
  if (text.find('\0') != std::string::npos)
    throw nb::value_error("a name has a null character");
  return text.c_str();
}

static const char *toCString(const std::optional<std::string> &text) {
  return text ? toCString(*text) : nullptr;
}

static const char *toPath(const nb::bytes &path) {
  return path.size() > 0 ? path.c_str() : nullptr;
}

static LowpBytes toBytes(const nb::bytes &bytes) {
  return {bytes.data(), static_cast<int64_t>(bytes.size())};
}

static std::vector<LowpArray> toArrays(const std::vector<View> &views) {
  std::vector<LowpArray> arrays;
  arrays.reserve(views.size());
  for (const View &view : views)
    arrays.push_back(toArray(view));
  return arrays;
}

static Numbers toNumbers(const int64_t *numbers, int64_t count) {
  return {numbers, numbers + count};
}

/// Runs `body` without the GIL, and returns its status, its diagnostics and, if
/// it succeeded, what `result` makes.
template <typename Body, typename Result>
static nb::tuple call(Body body, Result result) {
  const Diagnostics diagnostics(lowpCreateDiagnostics());
  const LowpStatus status = [&] {
    const nb::gil_scoped_release release;
    return body(diagnostics.get());
  }();
  return toOutcome(status, diagnostics.get(),
                   status == LOWP_OK ? nb::cast(result()) : nb::none());
}

template <typename Body>
static nb::tuple call(Body body) {
  return call(body, [] { return nb::none(); });
}

static nb::tuple compile(const nb::bytes &source,
                         const std::optional<std::string> &target,
                         const std::optional<std::string> &entry, int placement,
                         const nb::bytes &cacheFolder, const nb::bytes &ptxas,
                         const nb::bytes &tuningFile) {
  const LowpCompileOptions options{.version = LOWP_API_VERSION,
                                   .target = toCString(target),
                                   .entry = toCString(entry),
                                   .placement =
                                       static_cast<LowpPlacement>(placement),
                                   .cacheFolder = cacheFolder.c_str(),
                                   .ptxas = toPath(ptxas),
                                   .tuningFile = toPath(tuningFile)};
  const LowpBytes text = toBytes(source);
  LowpProgram *program = nullptr;
  return call(
      [&](auto *log) { return lowpCompile(text, &options, &program, log); },
      [&] { return Program(program); });
}

static nb::tuple explain(const nb::bytes &source, const std::string &target,
                         const std::optional<std::string> &entry,
                         const nb::bytes &tuningFile) {
  const LowpCompileOptions options{.version = LOWP_API_VERSION,
                                   .target = toCString(target),
                                   .entry = toCString(entry),
                                   .tuningFile = toPath(tuningFile)};
  const LowpBytes bytes = toBytes(source);
  const char *text = nullptr;
  return call(
      [&](auto *log) { return lowpExplain(bytes, &options, &text, log); },
      [&] { return decode(text); });
}

/// What `progress` raises ends the tuning, as does a signal.
static nb::tuple tune(const nb::bytes &source, const std::string &target,
                      const std::optional<std::string> &entry,
                      const nb::bytes &ptxas, const nb::bytes &tuningFile,
                      const std::vector<Numbers> &sizes, int64_t candidates,
                      nb::callable progress) {
  const LowpCompileOptions options{.version = LOWP_API_VERSION,
                                   .target = toCString(target),
                                   .entry = toCString(entry),
                                   .ptxas = toPath(ptxas),
                                   .tuningFile = toPath(tuningFile)};
  std::vector<LowpSizes> calls;
  calls.reserve(sizes.size());
  for (const Numbers &call : sizes)
    calls.push_back({std::ssize(call), call.data()});
  struct Listener {
    nb::callable progress;
    std::exception_ptr raised;
  } listener{std::move(progress), nullptr};
  auto hear = [](void *user, int64_t done, int64_t total, const char *step) {
    auto &[progress, raised] = *static_cast<Listener *>(user);
    const nb::gil_scoped_acquire acquire;
    try {
      progress(done, total, decode(step));
    } catch (...) {
      raised = std::current_exception();
    }
    return raised ? 0 : 1;
  };
  const LowpTuneOptions tuneOptions{std::ssize(calls), calls.data(), candidates,
                                    hear, &listener};
  const LowpBytes bytes = toBytes(source);
  const char *text = nullptr;
  nb::tuple outcome = call(
      [&](auto *log) {
        return lowpTune(bytes, &options, &tuneOptions, &text, log);
      },
      [&] { return decode(text); });
  if (listener.raised)
    std::rethrow_exception(listener.raised);
  return outcome;
}

static nb::list describeValues(const LowpValue *values, int64_t count) {
  nb::list described;
  for (const LowpValue &value : std::span(values, count)) {
    nb::list parts;
    for (const LowpPart &part : std::span(value.parts, value.partCount))
      parts.append(nb::make_tuple(part.role, part.type,
                                  toNumbers(part.sizes, part.rank)));
    described.append(nb::make_tuple(
        parts, value.parts->use == LOWP_USE_WEIGHT,
        toNumbers(value.block, value.partCount > 1 ? value.parts->rank : 0),
        toNumbers(value.globalAxes, value.globalAxisCount)));
  }
  return described;
}

static nb::tuple describe(const Program &program) {
  const LowpProgramInfo &info = *lowpGetProgramInfo(program.get());
  return nb::make_tuple(decode(info.name), info.device, info.wasCached != 0,
                        describeValues(info.arguments, info.argumentCount),
                        describeValues(info.results, info.resultCount));
}

static nb::tuple prepare(const Program &program,
                         const std::vector<View> &views) {
  const std::vector<LowpArray> parts = toArrays(views);
  LowpWeights *weights = nullptr;
  return call(
      [&](auto *log) {
        return lowpPrepareWeights(program.get(), parts.size(), parts.data(),
                                  &weights, log);
      },
      [&] { return Weights(weights); });
}

static nb::tuple invoke(const Program &program, const std::vector<View> &views,
                        const std::optional<Weights> &weights) {
  const std::vector<LowpArray> parts = toArrays(views);
  LowpResults *results = nullptr;
  return call(
      [&](auto *log) {
        return lowpInvoke(program.get(), weights ? weights->get() : nullptr,
                          parts.size(), parts.data(), &results, log);
      },
      [&] {
        const Results owned(results);
        const LowpProgramInfo &info = *lowpGetProgramInfo(program.get());
        std::vector<Numbers> shapes;
        for (const LowpValue &value : std::span(info.results, info.resultCount))
          for (const LowpPart &part : std::span(value.parts, value.partCount))
            shapes.push_back(toNumbers(
                lowpGetResultSizes(results, shapes.size()), part.rank));
        return std::tuple(owned, shapes);
      });
}

static nb::tuple readResult(const Results &results, int64_t part,
                            const View &view) {
  const LowpArray to = toArray(view);
  return call(
      [&](auto *log) { return lowpReadResult(results.get(), part, &to, log); });
}

static nb::tuple copyArray(int64_t bits, const View &source,
                           const View &target) {
  const LowpArray from = toArray(source), to = toArray(target);
  return call([&](auto *log) { return lowpCopyArray(bits, &from, &to, log); });
}

static nb::tuple promoteTypes(const std::vector<std::string> &types,
                              const std::string &mode) {
  std::vector<const char *> names;
  names.reserve(types.size());
  for (const std::string &type : types)
    names.push_back(toCString(type));
  const char *modeName = toCString(mode), *result = nullptr;
  return call(
      [&](auto *log) {
        return lowpPromoteTypes(names.size(), names.data(), modeName, &result,
                                log);
      },
      [&] { return std::string(result); });
}

static nb::tuple labelEinsum(const nb::bytes &equation,
                             const std::vector<Numbers> &shapes) {
  std::vector<LowpArray> operands;
  operands.reserve(shapes.size());
  for (const Numbers &shape : shapes)
    operands.push_back({nullptr, std::ssize(shape), shape.data()});
  const LowpBytes text = toBytes(equation);
  LowpLabels labels;
  return call(
      [&](auto *log) {
        return lowpLabelEinsum(text, operands.size(), operands.data(), &labels,
                               log);
      },
      [&] {
        return std::tuple(std::vector<std::string>(
                              labels.operands, labels.operands + shapes.size()),
                          std::string(labels.result));
      });
}

static std::vector<std::string> listTargets() {
  std::vector<std::string> names;
  while (const char *name = lowpGetTarget(names.size()))
    names.emplace_back(name);
  return names;
}

NB_MODULE(_native, module) {
  nb::set_leak_warnings(false); // Programs stay cached until the process ends.
  module.attr("VERSION") = lowpVersion();
  const nb::class_<Program> program(module, "Program");
  const nb::class_<Weights> weights(module, "Weights");
  const nb::class_<Results> results(module, "Results");
  bindRepeat(module);
  bindDLPack(module);
  bindXla(module);
  module.def("targets", listTargets);
  module.def("default_target", lowpDefaultTarget);
  module.def("compile", compile);
  module.def("explain", explain);
  module.def("tune", tune);
  module.def("describe", describe);
  module.def("prepare", prepare);
  module.def("invoke", invoke);
  module.def("read_result", readResult);
  module.def("copy_array", copyArray);
  module.def("promote_types", promoteTypes);
  module.def("label_einsum", labelEinsum);
}
