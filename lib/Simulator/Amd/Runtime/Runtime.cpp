//===- Runtime.cpp - Errors and the device's properties -------------------===//

#include "Runtime.h"

#include <algorithm>
#include <cstdio>

namespace lowp::sim::amd {

Runtime &getRuntime() {
  // Never destroyed, since callers may free things from their own destructors.
  static auto *runtime = new Runtime;
  return *runtime;
}

/// HIP numbers its errors as CUDA does, but lacks these two.
int Runtime::codeOf(Status status) const {
  if (status == Status::MisalignedAddress)
    return int(Status::IllegalAddress);
  return int(status == Status::IllegalInstruction ? Status::LaunchFailed
                                                  : status);
}

extern "C" const char *hipGetErrorString(int error) {
  static constexpr std::pair<Status, const char *> kTexts[] = {
      {Status::Success, "no error"},
      {Status::InvalidValue, "invalid argument"},
      {Status::OutOfMemory, "out of memory"},
      {Status::InvalidDevice, "no such device"},
      {Status::InvalidImage, "the module is not valid LLVM IR text"},
      {Status::NoBinaryForGpu,
       "the module's target does not run on this device"},
      {Status::InvalidHandle, "invalid handle"},
      {Status::NotFound, "no kernel has that name"},
      {Status::IllegalAddress, "out-of-bounds or misaligned access"},
      {Status::LaunchTimeout, "deadlock or endless loop"},
      {Status::LaunchFailed,
       "LDS race, trap, or unknown or misused instruction"},
      {Status::NotSupported, "the simulator does not support this"},
  };
  for (auto [status, text] : kTexts)
    if (int(status) == error)
      return text;
  return "unknown error";
}

extern "C" int hipInit(unsigned flags) {
  return call([&](Runtime &) {
    if (flags)
      fail(Status::InvalidValue, "hipInit takes no flags");
  });
}

extern "C" int hipGetDeviceCount(int *count) {
  return call([&](Runtime &) { output(count) = 1; });
}

extern "C" int hipDeviceGet(int *device, int ordinal) {
  return call([&](Runtime &) {
    checkDeviceOrdinal(ordinal);
    output(device) = 0;
  });
}

extern "C" int hipGetDevice(int *device) { return hipDeviceGet(device, 0); }

extern "C" int hipSetDevice(int device) {
  return call([&](Runtime &) { checkDeviceOrdinal(device); });
}

extern "C" int hipDeviceGetName(char *name, int size, int device) {
  return call([&](Runtime &runtime) {
    checkDeviceOrdinal(device);
    std::string text = concat("lowp simulator (", runtime.gpu().target, ")");
    std::snprintf(&output(name), std::max(size, 0), "%s", text.c_str());
  });
}

/// By hipDeviceAttribute_t.
static unsigned readAttribute(const Runtime &runtime, int attribute) {
  switch (attribute) {
  case 23: // ComputeCapabilityMajor
    return 11;
  case 61: // ComputeCapabilityMinor
    return runtime.gpu().target[5] - '0';
  case 56: // MaxThreadsPerBlock
    return kMaxThreads;
  case 63: // MultiprocessorCount
    return runtime.settings.smCount ? runtime.settings.smCount
                                    : runtime.gpu().workGroupProcessors;
  case 74: // MaxSharedMemoryPerBlock
    return kMaxLdsBytes;
  case 87: // WarpSize
    return kLanes;
  default:
    fail(Status::InvalidValue, "the simulator has no device attribute ",
         attribute);
  }
}

extern "C" int hipDeviceGetAttribute(int *value, int attribute, int device) {
  return call([&](Runtime &runtime) {
    checkDeviceOrdinal(device);
    output(value) = int(readAttribute(runtime, attribute));
  });
}

} // namespace lowp::sim::amd

lowp::sim::DeviceState &lowp::sim::getDeviceState() {
  return amd::getRuntime();
}
