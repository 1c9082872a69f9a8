//===- Rounding.h - From f32 to codes and stored scales ---------*- C++ -*-===//

#ifndef LOWP_LIB_CONVERSION_LOWPTOLINALG_OPS_ROUNDING_H
#define LOWP_LIB_CONVERSION_LOWPTOLINALG_OPS_ROUNDING_H

#include "../Scalar.h"

namespace lowp::to_linalg {

/// The 16 random bits, in an i32, of the element at the i64 `position`.
Scalar randomBits(Scalar seed, Scalar position);

/// Rounds an f32 to an f32 integer, and NaN to 0: to nearest even, or by the
/// `random` bits if there are any. It saturates far outside any code's range.
Scalar roundToInteger(Scalar t, Scalar random = {});

/// Clamps an f32 to a float type's finite range and rounds it likewise.
Scalar roundToFloat(Scalar t, mlir::Type type, Scalar random = {});

/// The largest finite value of a code type.
double largestCode(mlir::Type type);

} // namespace lowp::to_linalg

#endif // LOWP_LIB_CONVERSION_LOWPTOLINALG_OPS_ROUNDING_H
