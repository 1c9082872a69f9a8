//===- Memory.cpp - Allocation, copies and memsets ------------------------===//

#include "Driver.h"

#include <algorithm>
#include <cstring>

namespace lowp::sim {

extern "C" int cuMemAlloc_v2(uint64_t *address, size_t bytes) {
  return callInContext([&](Driver &driver) {
    uint64_t &result = output(address);
    if (!bytes)
      fail(Status::InvalidValue, "cannot allocate 0 bytes");
    result = driver.allocate(bytes);
  });
}

extern "C" int cuMemFree_v2(uint64_t address) {
  return callInitialized([&](Driver &driver) {
    if (address)
      driver.memory.free(address);
  });
}

extern "C" int cuMemGetInfo_v2(size_t *free, size_t *total) {
  return callInContext([&](Driver &driver) {
    if (free)
      *free = driver.freeMemory();
    if (total)
      *total = driver.totalMemory();
  });
}

/// Kernels cannot reach this memory; it only serves copies.
extern "C" int cuMemAllocHost_v2(void **pointer, size_t bytes) {
  return callInContext([&](Driver &driver) {
    void *&result = output(pointer);
    result = ::operator new(bytes);
    driver.hostAllocations.insert(result);
  });
}

extern "C" int cuMemFreeHost(void *pointer) {
  return callInitialized([&](Driver &driver) {
    if (!driver.hostAllocations.erase(pointer))
      fail(Status::InvalidValue, "the pointer is not from cuMemAllocHost");
    ::operator delete(pointer);
  });
}

/// Runs `body` unless there is nothing to do.
template <typename Body>
static int callOnStream(Handle stream, size_t count, Body body) {
  return callInContext([&](Driver &driver) {
    driver.checkStream(stream);
    if (count)
      body(driver);
  });
}

extern "C" int cuMemcpyHtoDAsync_v2(uint64_t to, const uint8_t *from,
                                    size_t bytes, Handle stream) {
  return callOnStream(stream, bytes, [&](Driver &driver) {
    driver.findBytes(to, bytes).write(to, &output(from), bytes);
  });
}

extern "C" int cuMemcpyDtoHAsync_v2(uint8_t *to, uint64_t from, size_t bytes,
                                    Handle stream) {
  return callOnStream(stream, bytes, [&](Driver &driver) {
    driver.findBytes(from, bytes).read(from, &output(to), bytes);
  });
}

extern "C" int cuMemcpyDtoDAsync_v2(uint64_t to, uint64_t from, size_t bytes,
                                    Handle stream) {
  return callOnStream(stream, bytes, [&](Driver &driver) {
    Allocation &target = driver.findBytes(to, bytes);
    Allocation &source = driver.findBytes(from, bytes);
    std::memmove(&target.inverted[to - target.base],
                 &source.inverted[from - source.base], bytes);
  });
}

template <typename T>
static int fillDevice(uint64_t to, T value, size_t count, Handle stream) {
  return callOnStream(stream, count, [&](Driver &driver) {
    if (to % sizeof(T) || count > SIZE_MAX / sizeof(T))
      fail(Status::InvalidValue, "a memset of ", count, " ", sizeof(T),
           "-byte values at ", Hex{to}, " is misaligned or too large");
    Allocation &target = driver.findBytes(to, count * sizeof(T));
    std::fill_n(reinterpret_cast<T *>(&target.inverted[to - target.base]),
                count, T(~value));
  });
}

extern "C" int cuMemsetD8Async(uint64_t to, uint8_t value, size_t count,
                               Handle stream) {
  return fillDevice(to, value, count, stream);
}

extern "C" int cuMemsetD16Async(uint64_t to, uint16_t value, size_t count,
                                Handle stream) {
  return fillDevice(to, value, count, stream);
}

extern "C" int cuMemsetD32Async(uint64_t to, uint32_t value, size_t count,
                                Handle stream) {
  return fillDevice(to, value, count, stream);
}

extern "C" int cuMemcpyHtoD_v2(uint64_t to, const uint8_t *from, size_t bytes) {
  return cuMemcpyHtoDAsync_v2(to, from, bytes, 0);
}

extern "C" int cuMemcpyDtoH_v2(uint8_t *to, uint64_t from, size_t bytes) {
  return cuMemcpyDtoHAsync_v2(to, from, bytes, 0);
}

extern "C" int cuMemcpyDtoD_v2(uint64_t to, uint64_t from, size_t bytes) {
  return cuMemcpyDtoDAsync_v2(to, from, bytes, 0);
}

extern "C" int cuMemsetD8_v2(uint64_t to, uint8_t value, size_t count) {
  return fillDevice(to, value, count, 0);
}

extern "C" int cuMemsetD16_v2(uint64_t to, uint16_t value, size_t count) {
  return fillDevice(to, value, count, 0);
}

extern "C" int cuMemsetD32_v2(uint64_t to, uint32_t value, size_t count) {
  return fillDevice(to, value, count, 0);
}

} // namespace lowp::sim
