// Jobs that never change. Their times say how fast a shared machine is just
// now.

#include <stddef.h>

// The OpenMP library that lowp's kernels use, so that the same threads do
// these.
void GOMP_parallel(void (*body)(void *), void *data, unsigned threads,
                   unsigned flags);
int omp_get_thread_num(void);
int omp_get_num_threads(void);

typedef float Floats __attribute__((vector_size(64), aligned(4)));
enum { kSums = 12, kTrips = 100000, kLaunches = 8, kPassed = 1024 };

struct Span {
  const Floats *first;
  size_t count;
};

static void keep(Floats value) {
  volatile Floats kept = value;
  (void)kept;
}

static void multiplyInThread(void *factor) {
  Floats sums[kSums];
  for (int sum = 0; sum < kSums; ++sum)
    sums[sum] = (Floats){} + (float)sum;
  for (int trip = 0; trip < kTrips; ++trip)
    for (int sum = 0; sum < kSums; ++sum)
      sums[sum] = sums[sum] * *(const float *)factor + 1;
  for (int sum = 0; sum < kSums; ++sum)
    keep(sums[sum]);
}

static void readInThread(void *data) {
  const struct Span *span = data;
  const size_t share = span->count / omp_get_num_threads();
  const Floats *own = span->first + (share * omp_get_thread_num());
  Floats sum = {};
  for (size_t at = 0; at < share; ++at)
    sum += own[at];
  keep(sum);
}

// Each launch gives a thread the part that its neighbour wrote in the last.
static void passOnInThread(void *launch) {
  static Floats passed[kPassed] __attribute__((aligned(64)));
  const size_t threads = omp_get_num_threads();
  const size_t share = (kPassed + threads - 1) / threads;
  const size_t part =
      (omp_get_thread_num() + *(const size_t *)launch) % threads;
  for (size_t at = part * share; at < (part + 1) * share && at < kPassed; ++at)
    passed[at] = 1 - passed[at];
}

void multiply(void) {
  float factor = 0.5F;
  GOMP_parallel(multiplyInThread, &factor, 0, 0);
}

void readAll(const void *first, size_t bytes) {
  struct Span span = {first, bytes / sizeof(Floats)};
  GOMP_parallel(readInThread, &span, 0, 0);
}

void passOn(void) {
  for (size_t launch = 0; launch < kLaunches; ++launch)
    GOMP_parallel(passOnInThread, &launch, 0, 0);
}
