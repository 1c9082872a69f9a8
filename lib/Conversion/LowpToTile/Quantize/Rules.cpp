//===- Rules.cpp - The scale that each rule gives a block -----------------===//
//
// Each line of arithmetic here is one line of the op's description, with its
// names, and is one f32 rounding. Reordering any of them changes bits.
//
//===----------------------------------------------------------------------===//

#include "Rules.h"

#include "mlir/Dialect/Math/IR/Math.h"

#include <cfloat>
#include <cmath>

using namespace mlir;
using namespace lowp::tile;

namespace lowp::quantize {

static constexpr int64_t kLargestExponent = 254, kNanExponent = 255;

static const llvm::fltSemantics &semanticsOf(Type type) {
  return cast<FloatType>(type).getFloatSemantics();
}

/// `max(T)`, or `qmax`.
static double largestOf(Type type) {
  if (isa<IntegerType>(type))
    return static_cast<double>(getCodeRange(type).max);
  return APFloat::getLargest(semanticsOf(type)).convertToDouble();
}

Expr fromExponent(Expr exponent) {
  Builder &b = exponent.getBuilder();
  return widenFloat(exponent, b.getType<Float8E8M0FNUType>(), b.getF32Type());
}

Expr exponentOfPower(Expr power) {
  return (asBits(power) >> kF32FractionBits).to(power.getBuilder().getI8Type());
}

/// The E8M0 code of the least power of two that is at least `value`. Above
/// 2^127 it is 254 or 255.
static Expr exponentAbove(Expr value) {
  Builder &b = value.getBuilder();
  if (b.sm >= kFirstSmWithFp4 && isa<TensorType>(value.type()))
    return b(NarrowOp::create(b, withElement(value.type(), b.getI8Type()),
                              value, b.getType<Float8E8M0FNUType>()))
        .unsignedTo(b.getI32Type());
  Expr bits = asBits(value);
  return select(bits <= kF32TopFractionBit, b.i32(0),
                (bits + kF32FractionField) >> kF32FractionBits);
}

/// `store(value, type)`, widened again.
static Expr saturateTo(Expr value, Type type) {
  if (isHeldAsBits(type))
    return widenFloat(narrowFloat(value, type), type, value.element());
  return clampTo(value, -largestOf(type), largestOf(type)).to(type).f32();
}

static Expr keepScale(Expr value, Type type) {
  if (isa<Float8E8M0FNUType>(type))
    return fromExponent(min(exponentAbove(value), kLargestExponent));
  double tiny = APFloat::getSmallest(semanticsOf(type)).convertToDouble();
  return max(saturateTo(value, type), f32Like(value, tiny));
}

static Expr scaleOrOne(Expr amax, Expr scale, Type type) {
  return select(equal(amax, 0), f32Like(amax, 1), keepScale(scale, type));
}

/// The greatest scale by which `top` has a finite product.
static double capOf(Type type, double top) {
  double bound = std::min(FLT_MAX / top, largestOf(type));
  double step = std::ldexp(
      1, std::ilogb(bound) + 1 -
             static_cast<int>(APFloat::semanticsPrecision(semanticsOf(type))));
  return std::floor(bound / step) * step;
}

static Scaling applyAbsMax(QTensorType type, Rule rule, Expr amax) {
  Type code = type.getCodeType(), stored = type.getScaleType();
  double zero = code.isUnsignedInteger() && type.getZeroType()
                    ? (largestOf(code) + 1) / 2
                    : 0;
  double half = isa<IntegerType>(code) ? 0.5 : 0;
  double top = largestOf(code) - zero + half;
  auto capped = [&](Expr value) {
    return min(value / f32Like(amax, top),
               f32Like(amax, capOf(stored, top + half)));
  };
  Scaling block;
  if (rule == Rule::Aqt)
    block.scale = keepScale(
        capped(select(equal(amax, 0), f32Like(amax, 1), amax)), stored);
  else
    block.scale = scaleOrOne(amax, capped(amax), stored);
  if (type.getZeroType())
    block.shift = f32Like(amax, zero);
  return block;
}

static Scaling applyMinMax(QTensorType type, Expr lo, Expr hi) {
  Builder &b = lo.getBuilder();
  CodeRange codes = getCodeRange(type.getCodeType());
  int64_t levels = codes.max - codes.min;
  Expr qmin = f32Like(lo, static_cast<double>(codes.min));
  Type stored = type.getScaleType();
  lo = clampTo(lo, -0x1p126, 0x1p126);
  hi = clampTo(hi, -0x1p126, 0x1p126);

  Scaling block;
  if (Type offset = type.getOffsetType()) {
    block.scale = keepScale(max(hi - lo, f32Like(lo, 1e-6F)) / levels, stored);
    block.shift = saturateTo(lo + block.scale * -codes.min, offset);
    block.lo = lo;
    return block;
  }
  Expr amax = max(f32Like(lo, 0) - lo, hi);
  if (isa<FloatType>(type.getZeroType())) {
    Expr step = max((hi - lo) / levels, amax * f32Like(lo, 0x1p-14));
    block.scale = scaleOrOne(amax, step, stored);
    block.shift = saturateTo(qmin - lo / block.scale, type.getZeroType());
    return block;
  }
  lo = min(lo, 0);
  hi = max(hi, 0);
  block.scale = scaleOrOne(amax, (hi - lo) / levels, stored);
  Expr below = b(math::RoundEvenOp::create(b, Value(lo / block.scale)));
  block.shift = min(max(qmin - below, qmin), codes.max);
  return block;
}

/// The E8M0 code of the scale, as an i32.
static Expr applyPowerOfTwo(const Quantizer &how, Rule rule, Expr amax) {
  Type code = how.type.getCodeType(), stored = how.type.getScaleType();
  int64_t emax = std::ilogb(largestOf(code)), fraction = emax;
  if (isa<FloatType>(code))
    fraction = APFloat::semanticsPrecision(semanticsOf(code)) - 1;
  int64_t half = int64_t{1} << (kF32FractionBits - 1 - fraction);

  Expr bits = asBits(amax), exponent;
  if (rule == Rule::RCeil) {
    exponent = exponentAbove(
        amax * f32Like(amax, 1 / static_cast<float>(largestOf(code))));
  } else {
    int64_t carry = rule == Rule::Ceil   ? kF32FractionField
                    : rule == Rule::Even ? half
                                         : 0;
    exponent = ((bits + carry) >> kF32FractionBits) - emax;
  }
  // `floor` never reaches this cap.
  if (rule != Rule::Floor) {
    Expr capped = min(exponent, kLargestExponent - emax);
    exponent = isa<IntegerType>(code) || how.hasSeed
                   ? capped
                   : select(bits >= kF32ExponentField - half, capped, exponent);
  }
  if (!stored.isF16() && !isa<Float8E4M3FNType>(stored))
    return max(exponent, 0);
  auto exponentOf = [](const APFloat &value) {
    return ilogb(value) + kF32ExponentBias;
  };
  return min(
      max(exponent, exponentOf(APFloat::getSmallest(semanticsOf(stored)))),
      exponentOf(APFloat::getLargest(semanticsOf(stored))));
}

static Scaling applyNvFp4(QTensorType type, Expr amax, Expr global) {
  Expr scale = amax / 6;
  Scaling block;
  block.scale =
      saturateTo(clampTo(global ? scale / global : scale, 0x1p-6, 448),
                 type.getScaleType());
  block.global = global;
  return block;
}

Expr globalScaleOf(Expr amax) {
  Expr scale = max(amax / (448 * 6), f32Like(amax, 0x1p-121));
  return select(amax < f32Like(amax, INFINITY),
                select(equal(amax, 0), f32Like(amax, 1), scale),
                f32Like(amax, NAN));
}

Scaling applyRule(const Quantizer &how, Expr lo, Expr hi, Expr global) {
  Builder &b = hi.getBuilder();
  QTensorType type = how.type;
  Rule rule = how.rule.value_or(Rule::AbsMax);
  Expr finite = hi < f32Like(hi, INFINITY);
  if (lo)
    finite = finite & (lo > f32Like(lo, -INFINITY));

  Scaling block;
  if (isPowerOfTwoRule(rule)) {
    block.exponent =
        select(finite, applyPowerOfTwo(how, rule, hi), b.i32(kNanExponent))
            .to(b.getI8Type());
    block.scale = fromExponent(block.exponent);
    return block;
  }
  block = rule == Rule::MinMax  ? applyMinMax(type, lo, hi)
          : rule == Rule::NvFp4 ? applyNvFp4(type, hi, global)
                                : applyAbsMax(type, rule, hi);
  block.scale = select(finite, block.scale, f32Like(hi, NAN));
  for (Expr *number : {&block.shift, &block.lo})
    if (*number)
      *number = select(finite, *number, f32Like(hi, 0));
  if (isa<Float8E8M0FNUType>(type.getScaleType()))
    block.exponent = exponentOfPower(block.scale);
  return block;
}

Expr storedScale(QTensorType type, const BlockNumbers &numbers) {
  Type stored = type.getScaleType();
  if (isa<Float8E8M0FNUType>(stored))
    return numbers.exponent;
  return isHeldAsBits(stored) ? narrowFloat(numbers.scale, stored)
                              : numbers.scale.to(stored);
}

Expr storedShift(Type element, const BlockNumbers &numbers) {
  return isa<FloatType>(element) ? numbers.shift.to(element)
                                 : numbers.shift.i32();
}

} // namespace lowp::quantize
