//===- Variants.h - The host's choice among kernels -------------*- C++ -*-===//

#ifndef LOWP_LIB_CONVERSION_LOWPTOTILE_QUANTIZE_VARIANTS_H
#define LOWP_LIB_CONVERSION_LOWPTOTILE_QUANTIZE_VARIANTS_H

#include "BoxPlan.h"

namespace lowp::quantize {

/// The most `bits`-wide elements that a thread should access at once along an
/// axis of this size, if no run may straddle a multiple of `period`.
int64_t longestRun(Expr size, int64_t bits, int64_t period = 0);

/// The host's test that an axis of this size is made of runs worth a kernel.
Expr isMadeOfRuns(Expr size, int64_t run);

/// The host's test that the buffer is made of aligned runs along `axis`.
Expr holdsRuns(const Buffer &buffer, unsigned axis, int64_t run);
/// The same, if the runs are worth a kernel.
Expr hasVectors(const Buffer &buffer, unsigned axis, int64_t run);

/// A constant false if any of them is one.
Expr allOf(llvm::ArrayRef<Expr> conditions);

Expr hasElements(const Buffer &buffer);

using Variant = llvm::function_ref<void(const std::string &)>;

/// Emits `fast` under `condition`, and otherwise `general`, with a note that
/// `op` is slower for `buffer`. Each gets the name of its kernel. `column` is
/// the size of another axis than the last along which codes lie, if any do.
void emitVariants(Expr condition, const std::string &name, llvm::StringRef op,
                  const Buffer &buffer, Variant fast, Variant general,
                  Expr column = {});

using BoxLauncher =
    llvm::function_ref<void(const llvm::Twine &name, const BoxRequest &)>;

/// For a dynamic last axis: launches the kernel of the least capacity that
/// holds a row, if one does and `hasVectors` holds. Other calls take
/// `otherwise`.
void emitForRowSizes(Expr hasVectors, const std::string &name,
                     BoxRequest request, BoxLauncher launch,
                     llvm::function_ref<void()> otherwise);

} // namespace lowp::quantize

#endif // LOWP_LIB_CONVERSION_LOWPTOTILE_QUANTIZE_VARIANTS_H
