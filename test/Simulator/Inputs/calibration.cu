// Kernels for nvcc, whose headers and back end choose the instructions.

#include <cstdint>
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_fp8.h>
#include <cuda_pipeline_primitives.h>

// Three rows of 32 go in. `T` is a scalar or a pair.
#define HALF_KERNEL(name, T, op)                                               \
  extern "C" __global__ void name(const T *in, T *out) {                       \
    unsigned i = threadIdx.x;                                                  \
    T a = in[i], b = in[32 + i], c = in[64 + i];                               \
    T rows[] = {__hadd##op(a, b),       __hadd##op##_rn(a, b),                 \
                __hsub##op(a, b),       __hsub##op##_rn(a, b),                 \
                __hmul##op(a, b),       __hmul##op##_rn(a, b),                 \
                __hfma##op(a, b, c),    __hfma##op##_relu(a, b, c),            \
                __hneg##op(a),          __habs##op(a),                         \
                __hmax##op(a, b),       __hmin##op(a, b),                      \
                __hmax##op##_nan(a, b), __hmin##op##_nan(a, b),                \
                T(__hlt##op(a, b)),     T(__hgeu##op(a, b))};                  \
    for (T row : rows) {                                                       \
      out[i] = row;                                                            \
      i += 32;                                                                 \
    }                                                                          \
  }

HALF_KERNEL(float16x1, __half, )
HALF_KERNEL(float16x2, __half2, 2)
HALF_KERNEL(bfloat16x1, __nv_bfloat16, )
HALF_KERNEL(bfloat16x2, __nv_bfloat162, 2)

extern "C" __global__ void warps(const int *in, int *out) {
  unsigned i = threadIdx.x;
  int a = in[i];
  int rows[] = {__shfl_up_sync(~0U, a, 3, 8),
                __shfl_down_sync(~0U, a, 5),
                __shfl_xor_sync(~0U, a, 9),
                __shfl_sync(~0U, a, 2, 4),
                int(__ballot_sync(~0U, a < 0)),
                __any_sync(~0U, a < 0),
                __reduce_add_sync(~0U, a),
                __reduce_min_sync(~0U, a),
                __syncthreads_count(a < 0),
                int(__byte_perm(a, in[31 - i], 0x5140)),
                int(__funnelshift_l(a, in[31 - i], i)),
                __dp4a(a, in[31 - i], a),
                __mulhi(a, in[31 - i]),
                __popc(a) + __clz(a)};
  for (int row : rows) {
    out[i] = row;
    i += 32;
  }
}

// Each thread converts a pair. Before sm_89, the header does so in software.
#define FP8_KERNEL(name, format)                                               \
  extern "C" __global__ void name(                                             \
      const float2 *singles, const __half2_raw *halves, const uint16_t *codes, \
      uint16_t *ofSingles, uint16_t *ofHalves, __half2_raw *ofCodes) {         \
    unsigned i = blockIdx.x * blockDim.x + threadIdx.x;                        \
    ofSingles[i] =                                                             \
        __nv_cvt_float2_to_fp8x2(singles[i], __NV_SATFINITE, format);          \
    ofHalves[i] =                                                              \
        __nv_cvt_halfraw2_to_fp8x2(halves[i], __NV_SATFINITE, format);         \
    ofCodes[i] = __nv_cvt_fp8x2_to_halfraw2(codes[i], format);                 \
  }

FP8_KERNEL(float8_e4m3fn, __NV_E4M3)
FP8_KERNEL(float8_e5m2, __NV_E5M2)

__device__ unsigned arrivals;

__device__ __noinline__ int collatzSteps(int n) {
  int steps = 0;
  for (; n != 1; ++steps)
    n = n % 2 ? 3 * n + 1 : n / 2;
  return steps;
}

// Each block of 64 threads stages `tiles` tiles through two buffers and adds
// their Collatz step counts. The last block to finish adds the blocks' sums.
extern "C" __global__ void staged(const int4 *in, volatile int *partials,
                                  int *out, int tiles) {
  __shared__ int4 stages[2][64];
  __shared__ int total;
  unsigned i = threadIdx.x;
  in += blockIdx.x * tiles * 64;
  if (i == 0)
    total = 0;
  __pipeline_memcpy_async(&stages[0][i], &in[i], 16);
  __pipeline_commit();
  for (int tile = 0; tile < tiles; ++tile) {
    if (tile + 1 < tiles)
      __pipeline_memcpy_async(&stages[(tile + 1) % 2][i],
                              &in[(tile + 1) * 64 + i], 16);
    __pipeline_commit();
    __pipeline_wait_prior(1);
    __syncthreads();
    int4 four = stages[tile % 2][63 - i];
    atomicAdd(&total, collatzSteps(four.x) + collatzSteps(four.y) +
                          collatzSteps(four.z) + collatzSteps(four.w));
    __syncthreads();
  }
  if (i != 0)
    return;
  partials[blockIdx.x] = total;
  __threadfence();
  if (atomicInc(&arrivals, gridDim.x - 1) != gridDim.x - 1)
    return;
  int sum = 0;
  for (unsigned block = 0; block < gridDim.x; ++block)
    sum += partials[block];
  *out = sum;
}

extern "C" __global__ void clamps(const int *in, int *out) {
  int i = threadIdx.x;
  out[i] = __vimin_s32_relu(in[i], in[31 - i]);
  out[32 + i] = __vimax_s32_relu(in[i], in[31 - i]);
}

// Two warps take turns at one number, as the groups of an attention do at the
// tensor cores. CUDA C++ has no function for a named barrier.
extern "C" __global__ void turns(const int *in, int *out) {
  __shared__ int numbers[32];
  unsigned own = threadIdx.x / 32, lane = threadIdx.x % 32;
  if (own == 1) {
    numbers[lane] = in[lane];
    asm volatile("bar.arrive 2, 64;" ::: "memory");
  }
  for (unsigned step = own; step < 6; step += 2) {
    asm volatile("bar.sync %0, 64;" ::"r"(2 + own) : "memory");
    out[32 * step + lane] = numbers[lane] = 3 * numbers[lane] + own;
    if (step < 5)
      asm volatile("bar.arrive %0, 64;" ::"r"(3 - own) : "memory");
  }
}

extern "C" __global__ void signs(const double *in, double *out) {
  int i = threadIdx.x;
  out[i] = copysign(in[i], in[31 - i]);
}
