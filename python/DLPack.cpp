//===- DLPack.cpp - Calls on a framework's tensors, with no copy ----------===//
//
// A tensor comes as a DLPack capsule, which is only borrowed. Sub-byte codes
// are bytes, packed along the last axis. All of a function's weights lie in one
// tensor of bytes: first the prepared buffer, and then each part that the
// kernels read as it is.
//
//===----------------------------------------------------------------------===//

#include "Bindings.h"

#include <nanobind/ndarray.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <array>
#include <numeric>
#include <span>
#include <stdexcept>

using namespace lowp::python;

namespace {

using Notes = std::vector<std::string>;

/// The parts of one call's arguments or results.
struct Tensors {
  explicit Tensors(std::span<const LowpPart> parts) : axes(parts.size()) {
    tensors.reserve(parts.size());
    for (const LowpPart &part : parts)
      tensors.push_back({nullptr, part.rank, part.sizes, nullptr});
  }

  struct Axes {
    std::array<int64_t, LOWP_MAX_RANK> sizes, strides;
  };
  std::vector<Axes> axes;
  std::vector<LowpTensor> tensors;
};

class Module : public Loaded {
public:
  /// A negative ordinal is the CPU. The weights' sizes must be static.
  Module(Program program, int32_t ordinal)
      : Loaded(std::move(program),
               ordinal < 0 ? LOWP_DEVICE_CPU : LOWP_DEVICE_GPU,
               std::max(ordinal, 0)),
        ordinal(ordinal), inputs(entry().arguments, entry().argumentCount),
        outputs(entry().results, entry().resultCount) {
    const Tensors arguments(inputs);
    const LowpCall call = startCall(arguments, 0);
    check(lowpPreparedSize(module.get(), &call, &prepared.bytes));
    weightBytes = aligned(prepared.bytes);
    for (const LowpPart &part : inputs) {
      offsets.push_back(part.use == LOWP_USE_WEIGHT ? weightBytes : -1);
      if (part.use == LOWP_USE_WEIGHT)
        weightBytes += aligned(bytesOf(part));
    }
  }

  /// Packs the weights' parts into `weights`, or with `undo` restores them.
  void pack(const nb::list &parts, nb::handle weights, bool undo,
            uintptr_t stream) {
    Tensors arguments(inputs);
    bindAll(parts, inputs, /*ofWeights=*/true, arguments);
    LowpCall call = startCall(arguments, stream);
    call.prepared.data = locateWeights(weights);
    check(undo ? lowpUnprepare(module.get(), &call)
               : lowpPrepare(module.get(), &call));
    // A tag tells only of shapes and layouts, so it is the same for all.
    prepared = call.prepared;
  }

  /// `allocate` takes a size and gives a capsule, whose memory stays good in
  /// stream order. Returns the notes of slow paths.
  Notes run(const nb::list &plain, const nb::list &given, nb::handle weights,
            nb::handle allocate, uintptr_t stream) const {
    Tensors arguments(inputs), results(outputs);
    bindAll(plain, inputs, /*ofWeights=*/false, arguments);
    bindAll(given, outputs, /*ofWeights=*/false, results);
    LowpCall call = startCall(arguments, stream);
    call.resultCount = std::ssize(outputs);
    call.results = results.tensors.data();
    call.prepared.data = locateWeights(weights);
    for (size_t index = 0; index < inputs.size(); ++index)
      if (offsets[index] >= 0)
        arguments.tensors[index].data =
            static_cast<char *>(call.prepared.data) + offsets[index];

    check(lowpWorkspaceSize(module.get(), &call, &call.workspaceBytes));
    nb::object workspace;
    if (call.workspaceBytes > 0) {
      workspace = allocate(call.workspaceBytes + kAlignment);
      call.workspace = aligned(dataOf(open(workspace)));
    }
    Notes notes;
    call.observer = {&notes, [](void *user, const char *text) {
                       static_cast<Notes *>(user)->emplace_back(text);
                     }};
    const nb::gil_scoped_release release;
    check(lowpRun(module.get(), &call));
    return notes;
  }

  int64_t weightBytes = 0;
  /// For each argument part, where it lies among the weights, or else -1.
  std::vector<int64_t> offsets;

private:
  static int64_t bytesOf(const LowpPart &part) {
    const int64_t unit = std::lcm(part.bits, int64_t{8});
    int64_t bits = part.bits;
    for (int64_t axis = part.rank - 1; axis >= 0; --axis)
      bits = (bits * part.sizes[axis] + unit - 1) / unit * unit;
    return bits / 8;
  }
  static char *dataOf(const nb::dlpack::dltensor &tensor) {
    return static_cast<char *>(tensor.data) + tensor.byte_offset;
  }

  LowpCall startCall(const Tensors &arguments, uintptr_t stream) const {
    return {.argumentCount = std::ssize(inputs),
            .arguments = arguments.tensors.data(),
            .prepared = prepared,
            .stream = reinterpret_cast<void *>(stream)};
  }

  const nb::dlpack::dltensor &open(nb::handle capsule) const {
    const auto *tensor = static_cast<const nb::dlpack::dltensor *>(
        PyCapsule_GetPointer(capsule.ptr(), "dltensor"));
    if (!tensor)
      throw nb::python_error();
    const int32_t kind = tensor->device.device_type;
    const bool isHere = ordinal < 0 ? kind == nb::device::cpu::value ||
                                          kind == nb::device::cuda_host::value
                                    : kind == nb::device::cuda::value &&
                                          tensor->device.device_id == ordinal;
    if (!isHere)
      throw std::invalid_argument(
          "the tensors are on different devices; move them to one");
    return *tensor;
  }

  void *locateWeights(nb::handle capsule) const {
    if (weightBytes == 0)
      return nullptr;
    const nb::dlpack::dltensor &tensor = open(capsule);
    if (tensor.ndim != 1 || tensor.dtype.bits != 8 ||
        tensor.shape[0] != weightBytes ||
        (tensor.strides && tensor.strides[0] != 1))
      throw std::invalid_argument(
          "the packed weights are not those of this layer");
    return dataOf(tensor);
  }

  void bind(nb::handle capsule, const LowpPart &part, Tensors::Axes &axes,
            LowpTensor &bound) const {
    const nb::dlpack::dltensor &tensor = open(capsule);
    const int64_t bits = std::max<int64_t>(part.bits, 8), last = part.rank - 1;
    if (tensor.ndim != part.rank ||
        int64_t{tensor.dtype.bits} * tensor.dtype.lanes != bits)
      throw std::invalid_argument(std::string("a ") + part.role + " needs " +
                                  std::to_string(part.rank) + " axes of " +
                                  part.type);
    for (int64_t axis = last, dense = 1; axis >= 0;
         dense *= tensor.shape[axis--]) {
      axes.sizes[axis] =
          tensor.shape[axis] * (axis == last ? bits : part.bits) / part.bits;
      const int64_t step =
          (tensor.strides ? tensor.strides[axis] : dense) * bits;
      axes.strides[axis] = step / part.bits;
      if (part.bits < 8 && tensor.shape[axis] > 1 &&
          (axis == last ? step != bits : step % part.bits != 0))
        throw std::invalid_argument(
            "the rows of packed codes are not contiguous and whole; copy them");
    }
    if (part.bits < 8 && last >= 0) {
      axes.strides[last] = 1;
      if (part.sizes[last] != LOWP_DYNAMIC) // The rest of a row is padding.
        axes.sizes[last] = std::min(axes.sizes[last], part.sizes[last]);
    }
    bound = {dataOf(tensor), part.rank, axes.sizes.data(), axes.strides.data()};
  }

  void bindAll(const nb::list &capsules, std::span<const LowpPart> parts,
               bool ofWeights, Tensors &bound) const {
    size_t taken = 0;
    for (size_t index = 0; index < parts.size(); ++index)
      if ((parts[index].use != LOWP_USE_PLAIN) == ofWeights &&
          taken++ < capsules.size())
        bind(capsules[taken - 1], parts[index], bound.axes[index],
             bound.tensors[index]);
    if (taken != capsules.size())
      throw std::invalid_argument("the call needs " + std::to_string(taken) +
                                  " tensors, but has " +
                                  std::to_string(capsules.size()));
  }

  int32_t ordinal;
  std::span<const LowpPart> inputs, outputs;
  LowpPrepared prepared{};
};

} // namespace

void lowp::python::bindDLPack(nb::module_ &module) {
  nb::class_<Module>(module, "Module")
      .def(nb::init<Program, int32_t>())
      .def_ro("weight_bytes", &Module::weightBytes)
      .def_ro("offsets", &Module::offsets)
      .def_prop_ro("target",
                   [](const Module &self) {
                     return lowpDescriptorOf(self.module.get())->target;
                   })
      .def_prop_ro(
          "note",
          [](const Module &self) { return lowpLoadNote(self.module.get()); })
      .def("pack", &Module::pack)
      .def("run", &Module::run, nb::arg(), nb::arg(), nb::arg().none(),
           nb::arg(), nb::arg());
}
