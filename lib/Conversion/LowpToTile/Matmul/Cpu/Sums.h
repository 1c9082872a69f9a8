//===- Sums.h - The main loops of a CPU's matmul ----------------*- C++ -*-===//

#ifndef LOWP_CONVERSION_LOWPTOTILE_MATMUL_CPU_SUMS_H
#define LOWP_CONVERSION_LOWPTOTILE_MATMUL_CPU_SUMS_H

#include "Activations.h"

namespace lowp::matmul {

/// Inside a kernel: the address of a tile's sums, which are [m, n] in scratch.
/// They lack the weights' global scale unless x has scales. `typicalM` chooses
/// among the loops.
Expr emitCpuSums(plan::MatmulOp op, const Activations &x, const Panels &weights,
                 const TilePlace &place, Expr typicalM);

} // namespace lowp::matmul

#endif // LOWP_CONVERSION_LOWPTOTILE_MATMUL_CPU_SUMS_H
