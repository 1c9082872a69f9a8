//===- Rules.h - Scales computed from the data ------------------*- C++ -*-===//

#ifndef LOWP_LIB_CONVERSION_LOWPTOLINALG_OPS_RULES_H
#define LOWP_LIB_CONVERSION_LOWPTOLINALG_OPS_RULES_H

#include "../Tensors.h"

namespace lowp::to_linalg {

/// `rule(minmax)` clamps a block's range to this magnitude.
inline constexpr double kMinMaxLimit = 0x1p126;

/// Sets the parts other than the codes that `op`'s rule computes. Returns each
/// block's least element, in f32.
mlir::Value applyRule(Builder &b, QuantizeOp op, Parts &parts);

} // namespace lowp::to_linalg

#endif // LOWP_LIB_CONVERSION_LOWPTOLINALG_OPS_RULES_H
