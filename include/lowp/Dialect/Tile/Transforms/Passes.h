//===- Passes.h - Passes over tile IR ---------------------------*- C++ -*-===//

#ifndef LOWP_DIALECT_TILE_TRANSFORMS_PASSES_H
#define LOWP_DIALECT_TILE_TRANSFORMS_PASSES_H

#include "mlir/Pass/Pass.h"

namespace lowp::tile {

#define GEN_PASS_DECL
#define GEN_PASS_REGISTRATION
#include "lowp/Dialect/Tile/Transforms/Passes.h.inc"

} // namespace lowp::tile

#endif // LOWP_DIALECT_TILE_TRANSFORMS_PASSES_H
