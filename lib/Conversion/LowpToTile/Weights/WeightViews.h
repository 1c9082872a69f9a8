//===- WeightViews.h - Static views of weights ------------------*- C++ -*-===//

#ifndef LOWP_LIB_CONVERSION_LOWPTOTILE_WEIGHTS_WEIGHTVIEWS_H
#define LOWP_LIB_CONVERSION_LOWPTOTILE_WEIGHTS_WEIGHTVIEWS_H

#include "../Common/Buffer.h"

namespace lowp {

/// The parts of a value that `plan::findWeight` accepts, from those of its
/// root. They serve to load single elements.
Buffers viewWeight(Builder &b, mlir::Value value, const Buffers &argument);

} // namespace lowp

#endif // LOWP_LIB_CONVERSION_LOWPTOTILE_WEIGHTS_WEIGHTVIEWS_H
