//===- Floats.cpp - Floats' bits and conversions, in kernels --------------===//
//
// Where the target has no conversion, f32 arithmetic does the hard parts. A
// product with a power of two moves the exponent and normalizes subnormals, and
// a sum with a large power of two rounds.
//
//===----------------------------------------------------------------------===//

#include "Floats.h"

#include "Buffer.h"
#include "mlir/Dialect/Math/IR/Math.h"

#include <cmath>

using namespace mlir;
using namespace lowp::tile;

namespace lowp {

bool isHeldAsBits(Type type) {
  return isNarrowFloat(type) || isNarrowScale(type);
}

namespace {
/// The fields of a narrow float that has a sign.
struct NarrowFields {
  explicit NarrowFields(Type type)
      : NarrowFields(cast<FloatType>(type).getFloatSemantics()) {}
  explicit NarrowFields(const llvm::fltSemantics &semantics)
      : width(APFloat::semanticsSizeInBits(semantics)),
        fraction(APFloat::semanticsPrecision(semantics) - 1),
        bias(1 - APFloat::semanticsMinExponent(semantics)),
        max(APFloat::getLargest(semantics).convertToDouble()),
        hasNegativeZero(APFloat::getZero(semantics, true).isNegative()) {}

  int64_t signBit() const { return int64_t{1} << (width - 1); }
  /// Of FP6 and FP4, which have no NaN, this is zero.
  int64_t nanCode() const {
    if (width < 8)
      return 0;
    return hasNegativeZero ? 0x7F : 0x80;
  }
  /// The exponent field of the f32 that is the least normal number.
  int64_t leastNormalField() const { return kF32ExponentBias + 1 - bias; }

  int width, fraction, bias;
  double max;
  bool hasNegativeZero;
};
} // namespace

Expr asBits(Expr value) {
  return value.bitcast(value.getBuilder().getI32Type());
}

Expr asF32(Expr bits) { return bits.bitcast(bits.getBuilder().getF32Type()); }

Expr magnitudeBits(Expr value) { return asBits(value) & INT32_MAX; }

Expr realLike(Expr like, double value) {
  return like.getBuilder().real(like.type(), value);
}

Expr absoluteOf(Expr value) {
  Builder &b = value.getBuilder();
  return b(b.createOrFold<math::AbsFOp>(Value(value)));
}

static Expr replaceWhere(Expr condition, int64_t code, Expr codes) {
  return select(condition, codes.getBuilder().integer(codes.type(), code),
                codes);
}

static bool convertsInHardware(Expr values, Type format) {
  int sm = isa<TensorType>(values.type()) ? values.getBuilder().sm : 0;
  if (isa<Float8E4M3FNType, Float8E5M2Type>(format))
    return sm >= kFirstSmWithFp8;
  return sm >= kFirstSmWithFp4 && elementBits(format) < 8;
}

//===----------------------------------------------------------------------===//
// Widening
//===----------------------------------------------------------------------===//

static Expr widenE8M0(Expr bits) {
  Builder &b = bits.getBuilder();
  Expr field = bits.unsignedTo(b.getI32Type()) << kF32FractionBits;
  Expr value = asF32(max(field, kF32TopFractionBit));
  // Code 255 is now infinity, the only value that this changes.
  return multiplyAdd(value, realLike(value, 0), value);
}

static Expr widenByShifting(Expr bits, Type from) {
  NarrowFields fields(from);
  int shift = kF32FractionBits - fields.fraction;
  Expr placed =
      (bits.i32() << shift) & (INT32_MIN | (fields.signBit() - 1) << shift);
  Expr value = asF32(placed);
  value =
      value * realLike(value, std::ldexp(1, kF32ExponentBias - fields.bias));
  if (fields.width < 8)
    return value;
  Expr isNan = fields.hasNegativeZero
                   ? absoluteOf(value) > realLike(value, fields.max)
                   : equal(placed, INT32_MIN);
  return select(isNan, realLike(value, NAN), value);
}

/// Many CPUs are slow to multiply a subnormal f32, but none to convert an f16.
static Expr widenThroughHalf(Expr bits, Type from) {
  constexpr int kFractionBits = 10, kExponentBias = 15;
  constexpr int64_t kTopExponentBit = 0x4000;
  Builder &b = bits.getBuilder();
  NarrowFields fields(from);
  int shift = kFractionBits - fields.fraction;
  Expr placed = bits.to(b.getI16Type()) << shift;
  // This clears the copy of the sign, unless a NaN's code carries into it.
  if (isa<Float8E4M3FNType>(from))
    placed = placed ^ ((placed + (1 << shift)) & kTopExponentBit);
  else
    placed = placed & (INT16_MIN | (fields.signBit() - 1) << shift);
  if (!fields.hasNegativeZero)
    placed = replaceWhere(equal(placed, INT16_MIN), -1, placed);
  Expr value = placed.bitcast(b.getF16Type()).f32();
  return value * realLike(value, std::ldexp(1, kExponentBias - fields.bias));
}

Expr widenFloat(Expr bits, Type from, Type to) {
  Builder &b = bits.getBuilder();
  bits = bits.to(computeType(from));
  if (isa<Float8E8M0FNUType>(from))
    return widenE8M0(bits).to(to);
  Type half = b.getF16Type();
  if (convertsInHardware(bits, from))
    return b(WidenOp::create(b, withElement(bits.type(), half), bits, from))
        .to(to);
  if (isa<Float8E5M2Type>(from))
    return (bits.unsignedTo(b.getI16Type()) << 8).bitcast(half).to(to);
  if (b.cpu && b.cpu->convertsHalves && !isa<Float8E5M2FNUZType>(from))
    return widenThroughHalf(bits, from).to(to);
  return widenByShifting(bits, from).to(to);
}

//===----------------------------------------------------------------------===//
// Narrowing
//===----------------------------------------------------------------------===//

/// The f32 bits of the power of two from which `magnitude` is stepped: its own
/// binade's, or the least normal number for a subnormal.
static Expr binadeOf(Expr magnitude, const NarrowFields &fields) {
  return max(asBits(magnitude) & kF32ExponentField, fields.leastNormalField()
                                                        << kF32FractionBits);
}

/// Where `isNan`, this is the number that the NaN's code would be if it were
/// finite.
static Expr clampedMagnitude(Expr value, const NarrowFields &fields,
                             Expr isNan) {
  Builder &b = value.getBuilder();
  Expr limit = realLike(value, fields.max);
  if (isNan) {
    int64_t code = fields.nanCode(), one = 1 << fields.fraction;
    double nan = code == 0
                     ? 0
                     : std::ldexp(one + code % one,
                                  code / one - fields.bias - fields.fraction);
    limit = select(isNan, realLike(value, nan), limit);
  }
  return b(arith::MinNumFOp::create(b, absoluteOf(value), limit));
}

/// Completes a code from an i32 whose low byte is the code of the magnitude.
static Expr signCode(Expr code, Expr value, const NarrowFields &fields,
                     Expr isNan) {
  Builder &b = code.getBuilder();
  Expr signBit = b.i32(fields.signBit());
  if (isNan)
    signBit = replaceWhere(isNan, 0, signBit);
  Expr sign = (asBits(value) >> (32 - fields.width)) & signBit;
  if (!fields.hasNegativeZero)
    sign = replaceWhere(equal(code & 0xFF, 0), 0, sign);
  code = code | sign;
  if (!isNan)
    code = replaceWhere(notEqual(value, value), fields.nanCode(), code);
  return code.to(b.getIntegerType(fields.width));
}

Expr narrowFloat(Expr value, Type to, Expr isNan) {
  Builder &b = value.getBuilder();
  value = value.f32();
  if (convertsInHardware(value, to)) {
    // The instruction gives a NaN the greatest code, if there is none for it.
    if (elementBits(to) < 8)
      value = select(isNan ? isNan : notEqual(value, value), realLike(value, 0),
                     value);
    return b(NarrowOp::create(b, withElement(value.type(), computeType(to)),
                              value, to));
  }
  // The last place of `sum` is one step, so its low bits count the steps in the
  // magnitude. The code is that count plus the steps in all the binades below.
  // `offset` takes off those that only f32 has; it is even, so ties stay right.
  NarrowFields fields(to);
  Expr magnitude = clampedMagnitude(value, fields, isNan);
  Expr binade = binadeOf(magnitude, fields);
  int64_t offset = -(fields.leastNormalField() << fields.fraction) & 0xFF;
  double factor =
      std::ldexp((1 << kF32FractionBits) + offset, -fields.fraction);
  Expr sum = multiplyAdd(asF32(binade), realLike(value, factor), magnitude);
  Expr code = asBits(sum) + (binade >> (kF32FractionBits - fields.fraction));
  return signCode(code, value, fields, isNan);
}

Expr narrowFloatStochastic(Expr value, Type to, Expr random, Expr isNan) {
  constexpr int kRandomBits = 16;
  Builder &b = value.getBuilder();
  value = value.f32();
  NarrowFields fields(to);
  Expr magnitude = clampedMagnitude(value, fields, isNan);
  Expr binade = binadeOf(magnitude, fields);
  int64_t field = 2 * kF32ExponentBias + fields.fraction + kRandomBits;
  Expr perStep = asF32(b.i32(field << kF32FractionBits) - binade);
  Expr steps =
      ((magnitude * perStep).i32() + random.unsignedTo(b.getI32Type())) >>
      kRandomBits;
  Expr below = (binade >> (kF32FractionBits - fields.fraction)) -
               (fields.leastNormalField() << fields.fraction);
  return signCode(steps + below, value, fields, isNan);
}

//===----------------------------------------------------------------------===//
// Casts between any two types
//===----------------------------------------------------------------------===//

/// An inexact result has its last bit set, so it can be rounded again.
static Expr roundToOddF32(Expr wide) {
  Expr nearest = wide.f32(), bits = asBits(nearest);
  Expr rounded = absoluteOf(nearest.to(wide.element()));
  Expr exact = absoluteOf(wide);
  return asF32(select(rounded > exact, (bits - 1) | 1,
                      select(rounded < exact, bits | 1, bits)));
}

/// Ties go up. What is not positive, or is too large, becomes NaN.
static Expr castToE8M0(Expr value) {
  Expr bits = asBits(value);
  Expr code = (bits + kF32TopFractionBit) >> kF32FractionBits;
  code = replaceWhere(bits < kF32TopFractionBit * 3 / 2, 0, code);
  return replaceWhere(~(value > 0), 0xFF, code)
      .to(value.getBuilder().getI8Type());
}

/// Overflows to infinity if `to` has one, else to NaN, else to the largest.
static Expr castToNarrow(Expr value, Type to) {
  if (isa<Float8E8M0FNUType>(to))
    return castToE8M0(value);
  NarrowFields fields(to);
  Expr code = narrowFloat(value, to);
  if (fields.width < 8)
    return code;
  double step = std::ldexp(1, std::ilogb(fields.max) - fields.fraction);
  Expr magnitude = absoluteOf(value);
  Expr tie = realLike(value, fields.max + step / 2);
  bool maxIsEven = std::fmod(fields.max, 2 * step) == 0;
  Expr overflows = maxIsEven ? magnitude > tie : magnitude >= tie;
  if (!fields.hasNegativeZero)
    return replaceWhere(overflows, fields.nanCode(), code);
  return select(overflows, code + 1, code);
}

Expr convertValues(Expr values, Type from, Type to) {
  if (from == to)
    return values;
  if (isa<IntegerType>(to)) {
    assert(isa<IntegerType>(from) && "a float has no one way to round");
    return resizeInteger(values, from, to.getIntOrFloatBitWidth());
  }
  Type wide = isHeldAsBits(to) ? values.getBuilder().getF32Type() : to;
  if (isHeldAsBits(from))
    values = widenFloat(values, from, wide);
  else if (from.isUnsignedInteger() || from.isInteger(1))
    values = values.unsignedTo(wide);
  else
    values =
        from.isF64() && wide != to ? roundToOddF32(values) : values.to(wide);
  return wide == to ? values : castToNarrow(values, to);
}

} // namespace lowp
