//===- Limits.h - Text that would overwhelm a parser ------------*- C++ -*-===//

#ifndef LOWP_LIB_SUPPORT_LIMITS_H
#define LOWP_LIB_SUPPORT_LIMITS_H

#include "llvm/Support/Error.h"

namespace lowp {

/// MLIR's parser and printer recurse without a limit, and take quadratic time
/// on a long number. `text` has LF line ends. docs/limits.md has the limits.
llvm::Error checkTextLimits(llvm::StringRef text, llvm::StringRef path);

} // namespace lowp

#endif // LOWP_LIB_SUPPORT_LIMITS_H
