//===- Limits.h - Text that would overwhelm a parser ------------*- C++ -*-===//

#ifndef LOWP_LIB_SUPPORT_LIMITS_H
#define LOWP_LIB_SUPPORT_LIMITS_H

#include "llvm/Support/Error.h"

namespace lowp {

constexpr size_t kMaxBrackets = 200, kMaxDepth = 2000;
/// Beyond the length of the whole file.
constexpr size_t kMaxAliasGrowth = 16 << 20;

/// How deep and how long a type or an attribute is, with its parts written out.
struct Extent {
  size_t depth = 0, length = 0;
};

/// MLIR's parser and printer recurse without a limit, and take quadratic time
/// on a long number. `text` has LF line ends. docs/limits.md has the limits.
llvm::Error checkTextLimits(llvm::StringRef text, llvm::StringRef path);

} // namespace lowp

#endif // LOWP_LIB_SUPPORT_LIMITS_H
