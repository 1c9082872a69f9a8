//===- Repeat.cpp - The quick way to make a call again --------------------===//

#include "Values.h"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

using namespace lowp::python;

namespace {

/// Calls a program again on arguments like those of an earlier call, and with
/// no Python code. An array is alike if it has the same dtype, shape and
/// strides, and a QTensor if it is unchanged.
class Repeat {
public:
  /// For an array its dtype, or else a QTensor's stamp; and its views.
  using Argument = std::tuple<bool, nb::object, std::vector<View>>;
  /// The shape and the dtype, and the view of an array that has those.
  using Result = std::tuple<nb::object, nb::object, View>;

  /// `report` takes the outcome of a call that has something to say.
  Repeat(Program program, const std::optional<Weights> &weights,
         std::vector<Argument> arguments, std::vector<Result> results,
         nb::object report)
      : program(std::move(program)),
        weights(weights ? weights->pointer : nullptr), hasWeights(weights),
        arguments(std::move(arguments)), results(std::move(results)),
        report(std::move(report)) {}

  /// Returns None unless `given` is alike.
  nb::object run(const nb::tuple &given) const {
    const std::shared_ptr<LowpWeights> held = weights.lock();
    std::vector<LowpArray> parts;
    parts.reserve(4 * (arguments.size() + results.size()));
    if ((hasWeights && !held) || !bind(given, parts))
      return nb::none();
    const int64_t count = std::ssize(parts);
    const nb::object made = nb::steal(PyTuple_New(std::ssize(results)));
    for (Py_ssize_t index = 0; const auto &[shape, dtype, view] : results) {
      nb::object array = empty(shape, dtype);
      parts.push_back(toArray(view));
      parts.back().data = interfaceOf(array).data;
      PyTuple_SetItem(made.ptr(), index++, array.release().ptr());
    }
    const std::unique_ptr<LowpDiagnostics, decltype(&lowpDestroyDiagnostics)>
        log(lowpCreateDiagnostics(), lowpDestroyDiagnostics);
    const LowpStatus status = [&] {
      const nb::gil_scoped_release release;
      return lowpInvokeInto(program.get(), held.get(), count, parts.data(),
                            std::ssize(results), parts.data() + count,
                            log.get());
    }();
    if (lowpGetDiagnostic(log.get(), 0))
      report(toOutcome(status, log.get(), nb::none()));
    return results.size() == 1 ? nb::borrow(PyTuple_GetItem(made.ptr(), 0))
                               : made;
  }

private:
  /// The start of the struct behind NumPy's `__array_struct__`.
  struct Interface {
    int two, rank;
    char kind;
    int itemSize, flags;
    const Py_ssize_t *sizes, *strides;
    void *data;
  };

  bool bind(const nb::tuple &given, std::vector<LowpArray> &parts) const {
    if (given.size() != arguments.size())
      return false;
    for (size_t index = 0; const auto &[isArray, mark, views] : arguments) {
      const nb::object value = given[index++];
      if (isArray ? !value.type().is(ndarray) ||
                        !nb::getattr(value, dtypeName).is(mark)
                  : !nb::getattr(value, stampName, nb::none()).is(mark))
        return false;
      for (const View &view : views)
        parts.push_back(toArray(view));
      if (!isArray)
        continue;
      LowpArray &part = parts.back();
      const nb::object owner = nb::getattr(value, interfaceName);
      const Interface &own = fromCapsule(owner);
      if (own.rank != part.rank)
        return false;
      for (int axis = 0; axis < own.rank; ++axis)
        if (own.sizes[axis] != part.sizes[axis] ||
            8 * own.strides[axis] != part.bitStrides[axis])
          return false;
      part.data = own.data;
    }
    return true;
  }

  static const Interface &fromCapsule(nb::handle capsule) {
    return *static_cast<Interface *>(
        PyCapsule_GetPointer(capsule.ptr(), nullptr));
  }
  /// Its sizes and strides do not outlive this call.
  Interface interfaceOf(nb::handle array) const {
    return fromCapsule(nb::getattr(array, interfaceName));
  }
  static nb::object intern(const char *name) {
    return nb::steal(PyUnicode_InternFromString(name));
  }

  Program program;
  /// They go when the QTensor that they come from does.
  std::weak_ptr<LowpWeights> weights;
  bool hasWeights;
  std::vector<Argument> arguments;
  std::vector<Result> results;
  nb::object report;
  nb::object ndarray = nb::module_::import_("numpy").attr("ndarray");
  nb::object empty = nb::module_::import_("numpy").attr("empty");
  nb::object dtypeName = intern("dtype"), stampName = intern("_stamp"),
             interfaceName = intern("__array_struct__");
};

} // namespace

void lowp::python::bindRepeat(nb::module_ &module) {
  nb::class_<Repeat>(module, "Repeat")
      .def(nb::init<Program, const std::optional<Weights> &,
                    std::vector<Repeat::Argument>, std::vector<Repeat::Result>,
                    nb::object>())
      .def("run", &Repeat::run);
}
