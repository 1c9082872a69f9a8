//===- TileToVector.h - From tiles to a CPU's loops -------------*- C++ -*-===//

#ifndef LOWP_CONVERSION_TILETOVECTOR_H
#define LOWP_CONVERSION_TILETOVECTOR_H

#include "mlir/Pass/Pass.h"

namespace lowp::tile {

/// `--lowp-tile-to-vector`.
std::unique_ptr<mlir::Pass> createTileToVectorPass();

/// `--lowp-expand-for-cpu`.
std::unique_ptr<mlir::Pass> createExpandForCpuPass();

} // namespace lowp::tile

#endif // LOWP_CONVERSION_TILETOVECTOR_H
