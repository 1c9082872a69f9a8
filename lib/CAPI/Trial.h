//===- Trial.h - Times and checks a function on a device --------*- C++ -*-===//

#ifndef LOWP_LIB_CAPI_TRIAL_H
#define LOWP_LIB_CAPI_TRIAL_H

#include "Executor.h"
#include "lowp/Driver/Search.h"

namespace lowp::capi {

/// What all the contenders of one search share.
struct Trial {
  llvm::StringRef source;
  LowpCompileOptions options;
  /// For the reference.
  Parsed parsed;
  /// Those of each size. All have the same weights.
  std::vector<llvm::SmallVector<reference::Tensor>> inputs;
};

llvm::Expected<std::unique_ptr<Contender>> makeContender(const Trial &trial,
                                                         const Tuning &tuning);

} // namespace lowp::capi

#endif // LOWP_LIB_CAPI_TRIAL_H
