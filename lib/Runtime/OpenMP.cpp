//===- OpenMP.cpp - The default pool of threads ---------------------------===//
//
// The library is found at run time, so that it is the one which the process
// already has. PyTorch's threads then run lowp's kernels too. GCC's, LLVM's and
// Intel's OpenMP all export GCC's entry point.
//
//===----------------------------------------------------------------------===//

#include "OpenMP.h"

#include <algorithm>
#include <atomic>
#include <dlfcn.h>
#include <fstream>
#include <pthread.h>
#include <sstream>
#include <string>
#include <thread>

using Parallel = void(void (*)(void *), void *, unsigned, unsigned);

/// A child has none of the pool's threads, and would wait for them for ever.
static std::atomic<bool> hasForked = false;
[[maybe_unused]] static const int kWatchesForks =
    pthread_atfork(nullptr, nullptr, [] { hasForked = true; });

/// Whether a fork with no exec made this process, by the flags in proc(5).
static bool isForkedCopy() {
  constexpr unsigned kForkedWithoutExec = 0x40;
  constexpr int kFieldsFromNameToFlags = 6;
  std::string line;
  std::getline(std::ifstream("/proc/self/stat"), line, '\0');
  std::istringstream fields(line.substr(line.rfind(')') + 1));
  for (int field = 0; field < kFieldsFromNameToFlags; ++field)
    fields >> line;
  unsigned flags = 0;
  fields >> flags;
  return (flags & kForkedWithoutExec) != 0;
}

static constexpr const char *kEntry = "GOMP_parallel";

static void *openParallel(int mode) {
  for (const char *name :
       {"libgomp.so.1", "libiomp5.so", "libomp.so.5", "libomp.so"})
    if (void *library = dlopen(name, RTLD_NOW | RTLD_LOCAL | mode))
      return dlsym(library, kEntry);
  return nullptr;
}

static Parallel *findParallel() {
  static void *const found = [] {
    void *loaded = dlsym(RTLD_DEFAULT, kEntry);
    if (!loaded)
      loaded = openParallel(RTLD_NOLOAD);
    // The fork may have come before this library was there to see it.
    if (loaded && isForkedCopy())
      hasForked = true;
    return loaded ? loaded : openParallel(0);
  }();
  return hasForked ? nullptr : reinterpret_cast<Parallel *>(found);
}

const char *lowp::runtime::whyOneThread() {
  if (findParallel())
    return "";
  return hasForked ? "kernels run on one thread, since OpenMP does not survive "
                     "a fork; start the process with spawn"
                   : "kernels run on one thread, since there is no OpenMP "
                     "library; install libgomp1";
}

void lowp::runtime::runInOpenMP(void *, int64_t count,
                                void (*body)(void *, int64_t), void *context) {
  // A thread takes neighbours, whose weights are one stream, and ever fewer of
  // them, so that all end together.
  static const int64_t shares =
      2 * int64_t{std::max(std::thread::hardware_concurrency(), 1U)};
  std::atomic<int64_t> next = 0;
  auto work = [&] {
    for (int64_t first = next; first < count; first = next) {
      const int64_t end = first + 1 + (count - first) / shares;
      if (next.compare_exchange_strong(first, end))
        for (int64_t index = first; index < end; ++index)
          body(context, index);
    }
  };
  if (Parallel *parallel = findParallel())
    parallel([](void *own) { (*static_cast<decltype(work) *>(own))(); }, &work,
             /*threads=*/0, /*flags=*/0);
  else
    work();
}
