//===- Derived.h - Weights that prepare computes as it reads ----*- C++ -*-===//

#ifndef LOWP_LIB_CONVERSION_LOWPTOTILE_WEIGHTS_DERIVED_H
#define LOWP_LIB_CONVERSION_LOWPTOTILE_WEIGHTS_DERIVED_H

#include "../Common/Buffer.h"

namespace lowp {

/// The parts of a tensor or a qtensor of static shape, with no elements to
/// read.
Buffers sizesOnly(Builder &b, mlir::Type type);

/// The parts of a weight argument or a derived weight, in the region of `b`.
/// They serve to load single elements.
Buffers deriveWeight(Builder &b, mlir::Value value,
                     llvm::function_ref<Buffers(mlir::Value)> readArgument);

/// Tells such a weight from the others, in the tag of a prepared buffer.
std::string describeWeight(mlir::Value value);

} // namespace lowp

#endif // LOWP_LIB_CONVERSION_LOWPTOTILE_WEIGHTS_DERIVED_H
