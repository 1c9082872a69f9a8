//===- Bindings.h - What the files of lowp._native share --------*- C++ -*-===//

#ifndef LOWP_PYTHON_BINDINGS_H
#define LOWP_PYTHON_BINDINGS_H

#include "lowp/CAPI/Compiler.h"

#include <nanobind/nanobind.h>

#include <memory>

namespace nb = nanobind;

namespace lowp::python {

template <typename Object, void (*destroy)(Object *)>
struct Handle {
  explicit Handle(Object *object) : pointer(object, destroy) {}
  Object *get() const { return pointer.get(); }

  std::shared_ptr<Object> pointer;
};

using Program = Handle<LowpProgram, lowpDestroyProgram>;

/// A program on a device, where it reads a framework's tensors as they lie.
class Loaded {
public:
  /// Throws if it cannot be loaded. A CPU runs in `pool`, or else in OpenMP's.
  Loaded(Program program, LowpDeviceKind kind, int32_t ordinal,
         LowpParallelFor *pool = nullptr);

  const LowpEntry &entry() const {
    return *lowpDescriptorOf(module.get())->entries;
  }

  // A module must go before the two that it refers to.
  Program program;
  std::shared_ptr<LowpDevice> device;
  std::shared_ptr<LowpModule> module;
};

/// Raises the runtime's last error, unless `status` is LOWP_OK.
void check(LowpStatus status);

/// Of the workspace and the prepared buffer.
constexpr int64_t kAlignment = 256;

inline int64_t aligned(int64_t bytes) {
  return (bytes + kAlignment - 1) / kAlignment * kAlignment;
}
inline void *aligned(void *memory) {
  return reinterpret_cast<void *>(aligned(reinterpret_cast<int64_t>(memory)));
}

void bindDLPack(nb::module_ &module);
void bindRepeat(nb::module_ &module);
void bindXla(nb::module_ &module);

} // namespace lowp::python

#endif // LOWP_PYTHON_BINDINGS_H
