//===- Diagnostics.h - What the user is told --------------------*- C++ -*-===//

#ifndef LOWP_LIB_CONVERSION_LOWPTOTILE_COMMON_DIAGNOSTICS_H
#define LOWP_LIB_CONVERSION_LOWPTOTILE_COMMON_DIAGNOSTICS_H

#include "lowp/Conversion/LowpToTile/Lowering.h"

namespace lowp {

/// Reports something valid that has no lowering.
mlir::LogicalResult refuse(mlir::Location loc, const llvm::Twine &cause,
                           const llvm::Twine &remedy);

/// On the host: tells the caller why this call is slower than it could be. The
/// values are i64, and fill the message as those of `require` do.
void noteSlowPath(tile::Builder &b, const llvm::Twine &message,
                  llvm::ArrayRef<tile::Expr> values = {});

} // namespace lowp

#endif // LOWP_LIB_CONVERSION_LOWPTOTILE_COMMON_DIAGNOSTICS_H
