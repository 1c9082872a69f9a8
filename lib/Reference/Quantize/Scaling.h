//===- Scaling.h - The update of delayed scaling ----------------*- C++ -*-===//

#ifndef LOWP_LIB_REFERENCE_QUANTIZE_SCALING_H
#define LOWP_LIB_REFERENCE_QUANTIZE_SCALING_H

#include "../Parts.h"

namespace lowp::reference {

/// The op's three results, from operands whose sizes agree.
llvm::Expected<Parts> updateScale(UpdateScaleOp op, const Tensor &amax,
                                  const Tensor &history,
                                  const Tensor &multiplier);

} // namespace lowp::reference

#endif // LOWP_LIB_REFERENCE_QUANTIZE_SCALING_H
