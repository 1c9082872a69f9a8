//===- Numbers.h - Rounding and ranges of element types ---------*- C++ -*-===//

#ifndef LOWP_LIB_REFERENCE_NUMBERS_H
#define LOWP_LIB_REFERENCE_NUMBERS_H

#include "mlir/IR/BuiltinTypes.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>

namespace lowp::reference {

inline constexpr double kInfinity = std::numeric_limits<double>::infinity();
inline constexpr double kNaN = std::numeric_limits<double>::quiet_NaN();

/// A double holds every integer up to this magnitude.
inline constexpr int64_t kMaxExactInteger = int64_t{1} << 53;

inline double powerOfTwo(int exponent) {
  return std::bit_cast<double>(static_cast<uint64_t>(exponent + 1023) << 52);
}

/// An IEEE binary format that is no wider than a double.
struct FloatFormat {
  /// In bits, the leading one included.
  int precision;
  /// Of the smallest normal number.
  int minExponent;
  double max;

  static FloatFormat of(mlir::Type type) {
    if (type.isF16())
      return {11, -14, 65504};
    if (type.isBF16())
      return {8, -126, 0x1.FEp127};
    if (type.isF32())
      return {24, -126, std::numeric_limits<float>::max()};
    return {53, -1022, std::numeric_limits<double>::max()};
  }

  /// The smallest positive value.
  double tiny() const { return std::ldexp(1.0, minExponent - precision + 1); }

  /// Rounds to the nearest, ties to even. What is too large becomes infinite.
  double round(double value) const {
    if (precision == 53)
      return value;
    double magnitude = std::fabs(value);
    int exponent =
        static_cast<int>(std::bit_cast<uint64_t>(magnitude) >> 52) - 1023;
    // The last place of `shifter` is the format's last place at this magnitude,
    // so adding it rounds. Above 2^900 all that matters is to stay finite.
    double shifter =
        powerOfTwo(std::clamp(exponent, minExponent, 900) + 53 - precision);
    magnitude = (magnitude + shifter) - shifter;
    return std::copysign(magnitude > max ? kInfinity : magnitude, value);
  }
};

inline unsigned getIntegerWidth(mlir::Type type) {
  return type.isIndex() ? 64 : type.getIntOrFloatBitWidth();
}

/// Whether the type's values are never negative. Signless types, but for i1,
/// are signed.
inline bool holdsUnsigned(mlir::Type type) {
  return type.isUnsignedInteger() || type.isInteger(1);
}

/// The values of an integer type that the interpreter can hold.
struct IntegerRange {
  double min;
  double max;

  static IntegerRange of(mlir::Type type) {
    int width = static_cast<int>(getIntegerWidth(type));
    double limit = kMaxExactInteger;
    if (holdsUnsigned(type))
      return {0, std::min(powerOfTwo(width) - 1, limit)};
    double half = powerOfTwo(width - 1);
    return {std::max(-half, -limit), std::min(half - 1, limit)};
  }
};

} // namespace lowp::reference

#endif // LOWP_LIB_REFERENCE_NUMBERS_H
