//===- main.c - Calls a library that lowp-compile has made ----------------===//

#include "liblayer.h"

#include <stdio.h>
#include <stdlib.h>

enum { M = 3, N = 64, K = 128 };

static void check(enum LowpStatus status) {
  if (status != LOWP_OK) {
    fprintf(stderr, "error %d: %s\n", status, lowpLastError());
    exit(1);
  }
}

static struct LowpTensor upload(const struct LowpDevice *device,
                                const void *host, int64_t bytes,
                                const int64_t *sizes) {
  struct LowpTensor matrix = {.rank = 2, .sizes = sizes};
  check(lowpAllocate(device, bytes, &matrix.data));
  check(lowpCopyToDevice(device, matrix.data, host, bytes));
  return matrix;
}

int main(void) {
  struct LowpDevice *device;
  if (lowpOpenDevice(LOWP_DEVICE_GPU, 0, &device) != LOWP_OK)
    check(lowpOpenDevice(LOWP_DEVICE_SIMULATOR, 0, &device));
  struct LowpModule *module;
  check(layer_load(device, &module));
  printf("%s code on %s\n", lowpDescriptorOf(module)->target,
         lowpDeviceName(device));

  // Row m of x is 2^m. Row n of the weights has the codes 1 and 2, and the
  // scale n.
  static uint16_t x[M][K];
  static uint8_t codes[N][K / 2];
  static float scales[N], y[M][N];
  for (int i = 0; i < M * K; ++i)
    x[i / K][i % K] = 0x3C00 + (i / K << 10);
  memset(codes, 0x21, sizeof codes);
  for (int n = 0; n < N; ++n)
    scales[n] = n;

  int64_t xSizes[] = {M, K};
  const struct layer_forward_tensors tensors = {
      .argument0 = upload(device, x, sizeof x, xSizes),
      .argument1_codes = upload(device, codes, sizeof codes, (int64_t[]){N, K}),
      .argument1_scale =
          upload(device, scales, sizeof scales, (int64_t[]){N, 1}),
      .result0 = upload(device, y, sizeof y, (int64_t[]){M, N})};
  struct LowpCall call = layer_forward_call(&tensors);
  check(lowpCreateStream(device, &call.stream));

  // Once for these weights.
  check(lowpPreparedSize(module, &call, &call.prepared.bytes));
  check(lowpAllocate(device, call.prepared.bytes, &call.prepared.data));
  check(lowpPrepare(module, &call));

  check(lowpWorkspaceSize(module, &call, &call.workspaceBytes));
  check(lowpAllocate(device, call.workspaceBytes, &call.workspace));
  check(lowpRun(module, &call));
  check(lowpSynchronize(device, call.stream));
  check(lowpCopyToHost(device, y, tensors.result0.data, sizeof y));
  int right = 0;
  for (int i = 0; i < M * N; ++i)
    right += y[i / N][i % N] == (1 << i / N) * 1.5F * K * (i % N);
  printf("%d of %d elements are right\n", right, M * N);

  xSizes[1] = K + 1;
  const enum LowpStatus status = lowpRun(module, &call);
  printf("with a wrong shape, status %d: %s\n", status, lowpLastError());

  lowpUnload(module);
  lowpCloseDevice(device);
  return right != M * N || status != LOWP_INVALID_ARGUMENT;
}
