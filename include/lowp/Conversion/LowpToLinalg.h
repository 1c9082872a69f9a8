//===- LowpToLinalg.h - Leaves only upstream dialects -----------*- C++ -*-===//

#ifndef LOWP_CONVERSION_LOWPTOLINALG_H
#define LOWP_CONVERSION_LOWPTOLINALG_H

#include "mlir/Pass/Pass.h"

namespace lowp {

/// `--lowp-decompose`: functions and control flow carry the parts of a qtensor,
/// each with the attributes that the whole had. lowp's own ops stay.
std::unique_ptr<mlir::Pass> createDecomposePass();

/// `--lowp-to-linalg`: decomposes, lowers every lowp op, and holds each narrow
/// element in a byte. docs/linalg.md has the calling convention.
std::unique_ptr<mlir::Pass> createLowpToLinalgPass();

/// `BufferizableOpInterface` on every op, for upstream's one-shot
/// bufferization. An op becomes its `--lowp-to-linalg` form on buffers.
void registerBufferizationInterfaces(mlir::DialectRegistry &registry);

} // namespace lowp

#endif // LOWP_CONVERSION_LOWPTOLINALG_H
