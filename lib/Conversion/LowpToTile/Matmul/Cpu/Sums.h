//===- Sums.h - The main loops of a CPU's matmul ----------------*- C++ -*-===//

#ifndef LOWP_CONVERSION_LOWPTOTILE_MATMUL_CPU_SUMS_H
#define LOWP_CONVERSION_LOWPTOTILE_MATMUL_CPU_SUMS_H

#include "Activations.h"

namespace lowp::matmul {

/// Whether the weights' global scale waits for the whole sums. It joins each
/// group's scale instead where those could take a sum out of range without it.
inline bool hasLateGlobal(const Activations &x, const Panels &weights) {
  return weights.format.global && !x.scales &&
         llvm::isa<mlir::Float16Type, mlir::Float8E4M3FNType>(
             weights.format.scale);
}

/// Inside a kernel: the address of a tile's sums, which are [m, n] in scratch.
/// `typicalM` chooses
/// among the loops.
Expr emitCpuSums(plan::MatmulOp op, const Activations &x, const Panels &weights,
                 const TilePlace &place, Expr typicalM);

} // namespace lowp::matmul

#endif // LOWP_CONVERSION_LOWPTOTILE_MATMUL_CPU_SUMS_H
