//===- Streams.cpp - Memory, streams and events ---------------------------===//

#include "Runtime.h"

#include <algorithm>

namespace lowp::sim::amd {

/// As in HIP, no bytes give a null pointer.
extern "C" int hipMalloc(uint64_t *address, size_t bytes) {
  return call([&](Runtime &runtime) {
    output(address) = 0;
    if (bytes)
      *address = runtime.allocate(bytes);
  });
}

extern "C" int hipFree(uint64_t address) {
  return call([&](Runtime &runtime) {
    if (address)
      runtime.memory.free(address);
  });
}

extern "C" int hipMemcpyHtoD(uint64_t to, const uint8_t *from, size_t bytes) {
  return call([&](Runtime &runtime) {
    if (bytes)
      runtime.findBytes(to, bytes).write(to, &output(from), bytes);
  });
}

extern "C" int hipMemcpyDtoH(uint8_t *to, uint64_t from, size_t bytes) {
  return call([&](Runtime &runtime) {
    if (bytes)
      runtime.findBytes(from, bytes).read(from, &output(to), bytes);
  });
}

extern "C" int hipMemsetD8Async(uint64_t to, uint8_t value, size_t count,
                                Handle stream) {
  return call([&](Runtime &runtime) {
    runtime.checkStream(stream);
    if (!count)
      return;
    Allocation &target = runtime.findBytes(to, count);
    std::fill_n(&target.inverted[to - target.base], count, uint8_t(~value));
  });
}

extern "C" int hipStreamCreateWithFlags(Handle *stream, unsigned /*flags*/) {
  return call([&](Runtime &runtime) { runtime.createStream(stream); });
}

extern "C" int hipStreamDestroy(Handle stream) {
  return call([&](Runtime &runtime) { runtime.destroyStream(stream); });
}

extern "C" int hipStreamSynchronize(Handle stream) {
  return call([&](Runtime &runtime) { runtime.checkStream(stream); });
}

extern "C" int hipDeviceSynchronize() { return hipStreamSynchronize(0); }

extern "C" int hipEventCreate(Handle *event) {
  return call([&](Runtime &runtime) { runtime.createEvent(event); });
}

extern "C" int hipEventDestroy(Handle event) {
  return call([&](Runtime &runtime) { runtime.destroyEvent(event); });
}

extern "C" int hipEventRecord(Handle event, Handle stream) {
  return call([&](Runtime &runtime) {
    runtime.checkEvent(event);
    runtime.checkStream(stream);
  });
}

extern "C" int hipEventSynchronize(Handle event) {
  return hipEventRecord(event, 0);
}

extern "C" int hipEventElapsedTime(float *, Handle, Handle) {
  return call([](Runtime &) {
    fail(Status::NotSupported, "the simulator does not predict time");
  });
}

} // namespace lowp::sim::amd
