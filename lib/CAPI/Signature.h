//===- Signature.h - A function's type, as C sees it ------------*- C++ -*-===//

#ifndef LOWP_LIB_CAPI_SIGNATURE_H
#define LOWP_LIB_CAPI_SIGNATURE_H

#include "Array.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace lowp::capi {

/// The arguments or the results of a function. It outlives the MLIR context.
class ValueList {
public:
  /// Fails on a type that a caller cannot hold. `isWeight` takes a position.
  LowpStatus describe(mlir::TypeRange types,
                      llvm::function_ref<bool(unsigned)> isWeight, Log log);

  llvm::SmallVector<LowpValue, 0> values;
  /// Those of all the values in a row.
  llvm::SmallVector<LowpPart, 0> parts;

private:
  llvm::BumpPtrAllocator memory;
};

struct Signature {
  LowpStatus describe(mlir::func::FuncOp function, Log log);

  /// Checks the caller's arrays for the argument parts of one use, and puts
  /// them at their positions in `arrays`.
  LowpStatus bind(LowpUse use, int64_t count, const LowpArray *given,
                  llvm::SmallVectorImpl<Array> &arrays, Log log) const;

  std::string name;
  ValueList arguments;
  ValueList results;
  /// For each result part, the argument part that it updates in place, if any.
  llvm::SmallVector<std::optional<size_t>> ties;
};

/// How an element of this part fills a byte that holds its value.
Extension getExtension(const LowpPart &part);

} // namespace lowp::capi

#endif // LOWP_LIB_CAPI_SIGNATURE_H
