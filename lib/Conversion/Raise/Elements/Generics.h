//===- Generics.h - Writing linalg.generic ops tersely ----------*- C++ -*-===//

#ifndef LOWP_LIB_CONVERSION_RAISE_ELEMENTS_GENERICS_H
#define LOWP_LIB_CONVERSION_RAISE_ELEMENTS_GENERICS_H

#include "Elements.h"

#include "lowp/Dialect/Lowp/IR/LowpDialect.h"

namespace lowp::raising {

/// A tensor of undefined elements, with the sizes of `like`.
mlir::Value buildEmptyLike(Builder &b, mlir::Value like, mlir::Type element);

/// Fills a tensor like `init` from the elements of `inputs` under `maps`. The
/// builder `b` stays before the op while `body` runs.
mlir::Value tabulate(Builder &b, mlir::Value init, mlir::ValueRange inputs,
                     llvm::ArrayRef<mlir::AffineMap> maps, Combine body);

/// The same for inputs of one shape, which is that of the result.
mlir::Value mapElements(Builder &b, mlir::ValueRange inputs, mlir::Type element,
                        Combine body);

/// Combines `init` and all elements along the last axis. `body` takes an
/// element and the accumulator.
mlir::Value reduceRows(Builder &b, mlir::Value input, mlir::TypedAttr init,
                       Combine body);

/// The greatest of the floats along the last axis.
mlir::Value buildRowMaxima(Builder &b, mlir::Value input);

/// Inside the body of a linalg op: its first `count` loops.
llvm::SmallVector<mlir::Value> loopIndices(Builder &b, int64_t count);

mlir::Value buildNumber(Builder &b, mlir::Type type, double number);

/// Extends or truncates a float, which may first need widening to f32.
mlir::Value convertFloat(Builder &b, mlir::Value value, mlir::Type type);

/// The same bits as elements of another type. Null stays null.
mlir::Value bitcastElements(Builder &b, mlir::Value tensor, mlir::Type element);

/// A `lowp.assemble` of parts whose sizes may be more or less static.
mlir::Value buildAssemble(Builder &b, QTensorType type, mlir::ValueRange parts);

/// Copies into the insertion point of `b` the ops that give `value`, as far
/// back as `isCopied` holds.
mlir::Value copySlice(Builder &b, mlir::Value value, mlir::IRMapping &copies,
                      llvm::function_ref<bool(mlir::Operation *)> isCopied);

/// Lets all users of `old` read `value`, in the type that they expect.
void replaceValue(Builder &b, mlir::Value old, mlir::Value value);

/// The label of a loop in an einsum.
inline char labelOfLoop(unsigned loop) { return static_cast<char>('a' + loop); }

} // namespace lowp::raising

#endif // LOWP_LIB_CONVERSION_RAISE_ELEMENTS_GENERICS_H
