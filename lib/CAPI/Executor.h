//===- Executor.h - What a kind of target provides --------------*- C++ -*-===//

#ifndef LOWP_LIB_CAPI_EXECUTOR_H
#define LOWP_LIB_CAPI_EXECUTOR_H

#include "Parse.h"
#include "Signature.h"
#include "lowp/Reference/Tensor.h"

#include <memory>

namespace lowp::capi {
class Executor;
} // namespace lowp::capi

struct LowpWeights {
  virtual ~LowpWeights() = default;

  std::shared_ptr<const lowp::capi::Executor> owner;
};

struct LowpResults {
  virtual ~LowpResults() = default;
  /// `to` has the part's sizes.
  virtual LowpStatus read(int64_t part, const lowp::capi::Array &to,
                          lowp::capi::Log log) const = 0;

  std::shared_ptr<const lowp::capi::Executor> owner;
  llvm::SmallVector<lowp::capi::Sizes> sizes;
};

namespace lowp::capi {

/// Runs one function. Any thread may call it once it is made. Arrays come at
/// the positions of their argument parts, and fit the signature.
class Executor {
public:
  virtual ~Executor() = default;

  /// Reads the arrays of weights.
  virtual LowpStatus prepare(llvm::ArrayRef<Array> arrays,
                             std::unique_ptr<LowpWeights> &weights,
                             Log log) const = 0;

  /// Reads the other arrays. `weights` came from this executor. `into` is
  /// empty, or has an array for each result part, in which that may be
  /// computed.
  virtual LowpStatus run(llvm::ArrayRef<Array> arrays,
                         const LowpWeights &weights, llvm::ArrayRef<Array> into,
                         std::unique_ptr<LowpResults> &results,
                         Log log) const = 0;

  Signature signature;
  /// The executor sets what follows the signature.
  LowpProgramInfo info{};
};

/// What some calls in a row did.
struct Measurement {
  /// The schedules that one launches.
  std::string schedules;
  /// The mean, without copies to and from the device.
  double seconds = 0;
};

class KernelExecutor : public Executor {
public:
  /// There is a call for each of `weights`, and all but the first are timed.
  virtual LowpStatus measure(llvm::ArrayRef<Array> arrays,
                             llvm::ArrayRef<const LowpWeights *> weights,
                             Measurement &measurement, Log log) const = 0;
};

/// An element of less than 8 bits has a byte there.
Array viewTensor(reference::Tensor tensor);

std::unique_ptr<Executor> makeReferenceExecutor(Parsed parsed);

/// `options` has a known GPU or CPU target and a source name.
LowpStatus makeKernelExecutor(Parsed parsed, llvm::StringRef source,
                              const LowpCompileOptions &options,
                              std::unique_ptr<KernelExecutor> &executor,
                              Log log);

} // namespace lowp::capi

#endif // LOWP_LIB_CAPI_EXECUTOR_H
