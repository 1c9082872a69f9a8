//===- Interfaces.h - What upstream's passes ask of lowp's ops --*- C++ -*-===//

#ifndef LOWP_DIALECT_LOWP_TRANSFORMS_INTERFACES_H
#define LOWP_DIALECT_LOWP_TRANSFORMS_INTERFACES_H

#include "mlir/IR/Builders.h"
#include "mlir/IR/DialectRegistry.h"

namespace lowp {

/// `ReifyRankedShapedTypeOpInterface`, on each op whose results are tensors.
void registerShapeInterfaces(mlir::DialectRegistry &registry);

/// `TilingInterface` on `lowp.einsum`, whose loops are the axes of its result.
/// It needs the shape interfaces.
void registerTilingInterfaces(mlir::DialectRegistry &registry);

/// The size of an axis of a tensor or a qtensor.
mlir::OpFoldResult buildSize(mlir::OpBuilder &builder, mlir::Location loc,
                             mlir::Value value, int64_t axis);

} // namespace lowp

#endif // LOWP_DIALECT_LOWP_TRANSFORMS_INTERFACES_H
