//===- Loaded.cpp - A program on a framework's device ---------------------===//

#include "Bindings.h"

#include <stdexcept>

using namespace lowp::python;

void lowp::python::check(LowpStatus status) {
  if (status == LOWP_INVALID_ARGUMENT)
    throw std::invalid_argument(lowpLastError());
  if (status != LOWP_OK)
    throw std::runtime_error(lowpLastError());
}

Loaded::Loaded(Program program, LowpDeviceKind kind, int32_t ordinal,
               LowpParallelFor *pool)
    : program(std::move(program)) {
  LowpDevice *opened = nullptr;
  check(lowpOpenDevice(kind, ordinal, &opened));
  device.reset(opened, lowpCloseDevice);
  if (pool)
    check(lowpSetParallelFor(opened, pool, nullptr));
  LowpModule *loaded = nullptr;
  check(lowpLoad(opened, lowpGetProgramInfo(this->program.get())->descriptor,
                 &loaded));
  module.reset(loaded, lowpUnload);
}
