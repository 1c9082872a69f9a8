// Calls "scale" of lowered.mlir from C, on the GPU or with an argument on the
// simulator, and prints the result.

#include "lowp/Runtime/Runtime.h"

#include <stdio.h>

#define TRY(call)                                                              \
  if ((status = (call)) != LOWP_OK)                                            \
  return printf("status %d: %s\n", status, lowpLastError()), 1

extern const struct LowpDescriptor lowp_module;

int main(int argc, char **argv) {
  enum LowpStatus status;
  struct LowpDevice *device;
  struct LowpModule *module;
  TRY(lowpOpenDevice(argc > 1 ? LOWP_DEVICE_SIMULATOR : LOWP_DEVICE_GPU, 0,
                     &device));
  TRY(lowpLoad(device, &lowp_module, &module));
  printf("note '%s'\n", lowpLoadNote(module));

  float x[] = {1, 2, 3, 4, 5, 6}, w[] = {10, 20, 30}, y[6];
  const int64_t sizes[] = {2, 3};
  struct LowpTensor tensors[] = {
      {NULL, 2, sizes}, {NULL, 1, sizes + 1}, {NULL, 2, sizes}};
  for (int index = 0; index < 3; ++index)
    TRY(lowpAllocate(device, sizeof x, &tensors[index].data));
  TRY(lowpCopyToDevice(device, tensors[0].data, x, sizeof x));
  TRY(lowpCopyToDevice(device, tensors[1].data, w, sizeof w));

  struct LowpCall call = {0, 2, tensors, 1, tensors + 2};
  TRY(lowpFindEntry(&lowp_module, "scale", &call.entry));
  TRY(lowpCreateStream(device, &call.stream));
  TRY(lowpPreparedSize(module, &call, &call.prepared.bytes));
  TRY(lowpAllocate(device, call.prepared.bytes, &call.prepared.data));
  TRY(lowpPrepare(module, &call));
  TRY(lowpWorkspaceSize(module, &call, &call.workspaceBytes));
  TRY(lowpAllocate(device, call.workspaceBytes, &call.workspace));
  puts("before run");
  TRY(lowpRun(module, &call));
  puts("after run");
  TRY(lowpSynchronize(device, call.stream));
  TRY(lowpCopyToHost(device, y, tensors[2].data, sizeof y));
  printf("y %g %g %g %g %g %g\n", y[0], y[1], y[2], y[3], y[4], y[5]);

  int (*getCurrent)(void **) = lowpDriverSymbol(device, "cuCtxGetCurrent");
  void *context;
  getCurrent(&context);
  puts(context ? "context changed" : "context kept");
  TRY(lowpDestroyStream(device, call.stream));
  lowpUnload(module);
  lowpCloseDevice(device);
  return 0;
}
