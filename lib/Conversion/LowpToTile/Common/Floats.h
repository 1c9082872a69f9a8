//===- Floats.h - Floats' bits and conversions, in kernels ------*- C++ -*-===//
//
// A kernel holds a float of 8 bits or fewer as its bits: a signless i4, i6 or
// i8. These functions take scalars or tiles, and give the same bits on every
// target.
//
//===----------------------------------------------------------------------===//

#ifndef LOWP_LIB_CONVERSION_LOWPTOTILE_COMMON_FLOATS_H
#define LOWP_LIB_CONVERSION_LOWPTOTILE_COMMON_FLOATS_H

#include "lowp/Dialect/Tile/IR/Builder.h"

namespace lowp {

//===----------------------------------------------------------------------===//
// Wider floats
//===----------------------------------------------------------------------===//

constexpr int kF32FractionBits = 23, kF32ExponentBias = 127;
constexpr int64_t kF32ExponentField = 0x7F800000, kF32FractionField = 0x7FFFFF;
/// The top bit of the fraction: half a binade, and by itself 2^-127.
constexpr int64_t kF32TopFractionBit = 0x400000;

/// From an f32 to the i32 of its bits, and back.
tile::Expr asBits(tile::Expr value);
tile::Expr asF32(tile::Expr bits);

/// The bits of an f32's magnitude. As i32, they are ordered as the floats are,
/// with NaN above all.
tile::Expr magnitudeBits(tile::Expr value);

/// A constant of the type of `like`.
tile::Expr realLike(tile::Expr like, double value);

tile::Expr absoluteOf(tile::Expr value);

//===----------------------------------------------------------------------===//
// Floats of 8 bits or fewer
//===----------------------------------------------------------------------===//

/// Whether `type` is E4M3 or E5M2 (FN or FNUZ), E2M3, E3M2, E2M1 or E8M0.
bool isHeldAsBits(mlir::Type type);

/// The exact value of a narrow float, as f16, bf16, f32 or f64. E8M0 does not
/// fit f16. The low bits of a wider integer will do for `bits`.
tile::Expr widenFloat(tile::Expr bits, mlir::Type from, mlir::Type to);

/// Clamps an f32 to the finite range of `to`, which is not E8M0, and rounds to
/// nearest even. A NaN becomes 0x7F, 0x80 in FNUZ, or 0 in a type with no NaN.
///
/// `isNan`, if given, must be true exactly where `value` is NaN. Where it is a
/// broadcast, that saves two instructions an element.
tile::Expr narrowFloat(tile::Expr value, mlir::Type to, tile::Expr isNan = {});

/// The same, but the magnitude rounds up if `floor(2^16 * its fraction of a
/// step) + random` reaches 2^16. `random` is an i16, or an i32 below 2^16.
tile::Expr narrowFloatStochastic(tile::Expr value, mlir::Type to,
                                 tile::Expr random, tile::Expr isNan = {});

/// Converts what `loadValues` gives for the type `from`, to what
/// `storeElements` takes for `to`. It rounds once and overflows as
/// `arith.truncf` does, and integers wrap. A float cannot become an integer.
tile::Expr convertValues(tile::Expr values, mlir::Type from, mlir::Type to);

} // namespace lowp

#endif // LOWP_LIB_CONVERSION_LOWPTOTILE_COMMON_FLOATS_H
