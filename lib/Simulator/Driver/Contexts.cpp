//===- Contexts.cpp - Contexts, streams and events ------------------------===//

#include "Driver.h"

namespace lowp::sim {

static thread_local std::vector<Handle> contextStack;

void Driver::checkContext() const {
  checkInitialized();
  if (contextStack.empty() || !contexts.contains(contextStack.back()))
    fail(Status::InvalidContext,
         "this thread has no current context; call "
         "cuDevicePrimaryCtxRetain and cuCtxSetCurrent");
}

static void checkContextHandle(const Driver &driver, Handle context) {
  if (!driver.contexts.contains(context))
    fail(Status::InvalidContext, Hex{context}, " is not a context");
}

extern "C" int cuDevicePrimaryCtxRetain(Handle *context, int device) {
  return callInitialized([&](Driver &driver) {
    checkDeviceOrdinal(device);
    output(context) = Driver::kPrimaryContext;
    ++driver.primaryRetains;
  });
}

extern "C" int cuDevicePrimaryCtxRelease_v2(int device) {
  return callInitialized([&](Driver &driver) {
    checkDeviceOrdinal(device);
    if (!driver.primaryRetains)
      fail(Status::InvalidContext, "the primary context is not retained");
    --driver.primaryRetains;
  });
}

extern "C" int cuDevicePrimaryCtxRelease(int device) {
  return cuDevicePrimaryCtxRelease_v2(device);
}

extern "C" int cuCtxCreate_v2(Handle *context, unsigned /*flags*/, int device) {
  return callInitialized([&](Driver &driver) {
    checkDeviceOrdinal(device);
    contextStack.push_back(output(context) = driver.newHandle());
    driver.contexts.insert(*context);
  });
}

extern "C" int cuCtxCreate_v4(Handle *context, void * /*parameters*/,
                              unsigned flags, int device) {
  return cuCtxCreate_v2(context, flags, device);
}

extern "C" int cuCtxDestroy_v2(Handle context) {
  return callInitialized([&](Driver &driver) {
    if (context == Driver::kPrimaryContext || !driver.contexts.erase(context))
      fail(Status::InvalidContext, Hex{context}, " is not a created context");
    if (!contextStack.empty() && contextStack.back() == context)
      contextStack.pop_back();
  });
}

extern "C" int cuCtxSetCurrent(Handle context) {
  return callInitialized([&](Driver &driver) {
    if (context)
      checkContextHandle(driver, context);
    if (!contextStack.empty())
      contextStack.pop_back();
    if (context)
      contextStack.push_back(context);
  });
}

extern "C" int cuCtxGetCurrent(Handle *context) {
  return callInitialized([&](Driver &) {
    output(context) = contextStack.empty() ? 0 : contextStack.back();
  });
}

extern "C" int cuCtxPushCurrent_v2(Handle context) {
  return callInitialized([&](Driver &driver) {
    checkContextHandle(driver, context);
    contextStack.push_back(context);
  });
}

extern "C" int cuCtxPopCurrent_v2(Handle *context) {
  return callInitialized([&](Driver &) {
    if (contextStack.empty())
      fail(Status::InvalidContext, "this thread has no context to pop");
    if (context)
      *context = contextStack.back();
    contextStack.pop_back();
  });
}

extern "C" int cuCtxGetDevice(int *device) {
  return callInContext([&](Driver &) { output(device) = 0; });
}

extern "C" int cuCtxSynchronize() {
  return callInContext([](Driver &) {});
}

extern "C" int cuStreamCreate(Handle *stream, unsigned /*flags*/) {
  return callInContext([&](Driver &driver) { driver.createStream(stream); });
}

extern "C" int cuStreamDestroy_v2(Handle stream) {
  return callInitialized([&](Driver &driver) { driver.destroyStream(stream); });
}

extern "C" int cuStreamSynchronize(Handle stream) {
  return callInitialized([&](Driver &driver) { driver.checkStream(stream); });
}

extern "C" int cuStreamQuery(Handle stream) {
  return cuStreamSynchronize(stream);
}

extern "C" int cuEventCreate(Handle *event, unsigned /*flags*/) {
  return callInContext([&](Driver &driver) { driver.createEvent(event); });
}

extern "C" int cuEventDestroy_v2(Handle event) {
  return callInitialized([&](Driver &driver) { driver.destroyEvent(event); });
}

extern "C" int cuEventRecord(Handle event, Handle stream) {
  return callInitialized([&](Driver &driver) {
    driver.checkEvent(event);
    driver.checkStream(stream);
  });
}

extern "C" int cuEventSynchronize(Handle event) {
  return cuEventRecord(event, 0);
}

extern "C" int cuStreamWaitEvent(Handle stream, Handle event,
                                 unsigned /*flags*/) {
  return cuEventRecord(event, stream);
}

extern "C" int cuEventElapsedTime(float *, Handle, Handle) {
  return call([](Driver &) {
    fail(Status::NotSupported, "the simulator does not predict time");
  });
}

} // namespace lowp::sim
