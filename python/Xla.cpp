//===- Xla.cpp - Programs as targets of XLA's foreign function interface --===//
//
// A call names its program by a key, and has the workspace as its last result.
//
//===----------------------------------------------------------------------===//

#include "Bindings.h"

#include <nanobind/stl/vector.h>

#include "xla/ffi/api/ffi.h"

#include <atomic>
#include <map>
#include <mutex>

using namespace lowp::python;
namespace ffi = xla::ffi;

/// That of the call which this thread is making.
static thread_local ffi::ThreadPool *currentPool = nullptr;

/// The caller works too, so it never waits for a helper that has yet to start.
static void runInXlaPool(void *, int64_t count, void (*body)(void *, int64_t),
                         void *context) {
  struct Progress {
    std::atomic<int64_t> next = 0, done = 0;
  };
  auto work = [=, progress = std::make_shared<Progress>()](bool waits) {
    for (int64_t index = progress->next++; index < count;
         index = progress->next++) {
      body(context, index);
      if (++progress->done == count)
        progress->done.notify_one();
    }
    for (int64_t seen = progress->done; waits && seen < count;
         seen = progress->done)
      progress->done.wait(seen);
  };
  for (int64_t helpers = std::min(currentPool->num_threads(), count) - 1;
       helpers > 0; --helpers)
    currentPool->Schedule([work] { work(false); });
  work(true);
}

namespace {

/// Executables may outlive any Python object, so nothing leaves this.
class Registry {
public:
  static Registry &get() {
    static auto *registry = new Registry;
    return *registry;
  }

  void add(uint64_t key, const Program &program) {
    const std::scoped_lock lock(mutex);
    programs.try_emplace(key, program);
  }

  /// A negative ordinal is the CPU.
  const Loaded &find(uint64_t key, int32_t ordinal) {
    const std::scoped_lock lock(mutex);
    if (!programs.contains(key))
      throw std::runtime_error("this process has not compiled the call's "
                               "kernels; trace the function again");
    return loaded
        .try_emplace({key, ordinal}, programs.at(key),
                     ordinal < 0 ? LOWP_DEVICE_CPU : LOWP_DEVICE_GPU,
                     std::max(ordinal, 0), ordinal < 0 ? runInXlaPool : nullptr)
        .first->second;
  }

private:
  std::mutex mutex;
  std::map<uint64_t, Program> programs;
  std::map<std::pair<uint64_t, int32_t>, Loaded> loaded;
};

} // namespace

static LowpTensor toTensor(const ffi::AnyBuffer &buffer) {
  return {buffer.untyped_data(),
          static_cast<int64_t>(buffer.dimensions().size()),
          buffer.dimensions().begin()};
}

static ffi::Error runCall(void *stream, int32_t ordinal,
                          ffi::RemainingArgs arguments,
                          ffi::RemainingRets results, uint64_t key) try {
  std::vector<LowpTensor> inputs, outputs;
  inputs.reserve(arguments.size());
  outputs.reserve(results.size());
  for (size_t index = 0; index < arguments.size(); ++index)
    inputs.push_back(toTensor(*arguments.get<ffi::AnyBuffer>(index)));
  for (size_t index = 0; index < results.size(); ++index)
    outputs.push_back(toTensor(**results.get<ffi::AnyBuffer>(index)));
  const LowpCall call{.argumentCount = std::ssize(inputs),
                      .arguments = inputs.data(),
                      .resultCount = std::ssize(outputs) - 1,
                      .results = outputs.data(),
                      .workspace = aligned(outputs.back().data),
                      .workspaceBytes =
                          (outputs.back().sizes[0] - 1) * kAlignment,
                      .stream = stream};
  check(lowpRun(Registry::get().find(key, ordinal).module.get(), &call));
  return ffi::Error::Success();
} catch (const std::exception &error) {
  return ffi::Error::Internal(std::string("lowp: ") + error.what());
}

static ffi::Error runOnCpu(ffi::ThreadPool pool, ffi::RemainingArgs arguments,
                           ffi::RemainingRets results, uint64_t key) {
  currentPool = &pool;
  ffi::Error error = runCall(nullptr, -1, arguments, results, key);
  currentPool = nullptr;
  return error;
}

XLA_FFI_DEFINE_HANDLER(kCpuHandler, runOnCpu,
                       ffi::Ffi::Bind()
                           .Ctx<ffi::ThreadPool>()
                           .RemainingArgs()
                           .RemainingRets()
                           .Attr<uint64_t>("key"));
XLA_FFI_DEFINE_HANDLER(kGpuHandler, runCall,
                       ffi::Ffi::Bind()
                           .Ctx<ffi::PlatformStream<void *>>()
                           .Ctx<ffi::DeviceOrdinal>()
                           .RemainingArgs()
                           .RemainingRets()
                           .Attr<uint64_t>("key"));

/// The program's sizes are static. Returns the shape of its workspace of bytes.
static std::vector<int64_t>
registerProgram(uint64_t key, const Program &program, int32_t ordinal) {
  Registry::get().add(key, program);
  const Loaded &loaded = Registry::get().find(key, ordinal);
  std::vector<LowpTensor> inputs;
  for (int64_t index = 0; index < loaded.entry().argumentCount; ++index) {
    const LowpPart &part = loaded.entry().arguments[index];
    inputs.push_back({nullptr, part.rank, part.sizes});
  }
  const LowpCall call{.argumentCount = std::ssize(inputs),
                      .arguments = inputs.data()};
  int64_t bytes = 0;
  check(lowpWorkspaceSize(loaded.module.get(), &call, &bytes));
  return {aligned(bytes) / kAlignment + 1, kAlignment};
}

void lowp::python::bindXla(nb::module_ &module) {
  module.attr("XLA_CPU") = nb::capsule(reinterpret_cast<void *>(kCpuHandler));
  module.attr("XLA_GPU") = nb::capsule(reinterpret_cast<void *>(kGpuHandler));
  module.def("register_for_xla", registerProgram);
}
