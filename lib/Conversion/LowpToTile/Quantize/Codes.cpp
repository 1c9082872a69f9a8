//===- Codes.cpp - Scales an element and rounds it to a code --------------===//
//
// These give the bits of the op's description, by cheaper means. Whatever
// depends only on a block's numbers is computed once for each block.
//
//===----------------------------------------------------------------------===//

#include "Rules.h"

#include "mlir/Dialect/Arith/IR/Arith.h"

#include <cfloat>
#include <cmath>

using namespace mlir;
using namespace lowp::tile;

namespace lowp::quantize {

template <typename Op, typename... Operands>
static Expr applyOp(Expr first, Operands... rest) {
  Builder &b = first.getBuilder();
  return b(
      Op::create(b, Value(first), Value(b.broadcast(rest, first.layout()))...));
}

static Expr isNan(Expr value) { return notEqual(value, value); }

//===----------------------------------------------------------------------===//
// Random bits
//===----------------------------------------------------------------------===//

static constexpr int64_t kRandomWidth = 16;

/// Philox4x32-10, for a counter whose upper half is zero.
static std::array<Expr, 4> philox(Expr counter, std::array<Expr, 2> key) {
  constexpr int kRounds = 10;
  constexpr std::array<int64_t, 2> kFactors{0xD2511F53, 0xCD9E8D57};
  constexpr std::array<int64_t, 2> kKeySteps{0x9E3779B9, 0xBB67AE85};
  Builder &b = counter.getBuilder();
  std::array<Expr, 4> words{counter.i32(), (counter >> 32).i32(), b.i32(0),
                            b.i32(0)};
  for (int round = 0; round < kRounds; ++round) {
    Expr first = words[0].unsignedTo(b.getI64Type()) * kFactors[0];
    Expr second = words[2].unsignedTo(b.getI64Type()) * kFactors[1];
    words = {(second >> 32).i32() ^ words[1] ^ key[0], second.i32(),
             (first >> 32).i32() ^ words[3] ^ key[1], first.i32()};
    key = {key[0] + kKeySteps[0], key[1] + kKeySteps[1]};
  }
  return words;
}

Expr randomBits(Expr seedLow, Expr seedHigh, Expr eights, Expr rest) {
  std::array<Expr, 4> words = philox(eights, {seedLow, seedHigh});
  Expr even = equal(rest & 2, 0);
  Expr word = select(rest < 4, select(even, words[0], words[1]),
                     select(even, words[2], words[3]));
  return (word >> ((rest & 1) * kRandomWidth)) & ((1 << kRandomWidth) - 1);
}

//===----------------------------------------------------------------------===//
// Scaling
//===----------------------------------------------------------------------===//

/// `x / s` in four products. The quotient by the correctly rounded reciprocal,
/// corrected once by its remainder, is the correctly rounded quotient.
///
/// Both operands are first moved by the power of two that brings `s` near 1, so
/// only a quotient below 2^-70 or above 2^100 can differ, and every code rounds
/// or saturates those alike. `bounded` says that none can overflow.
static Expr divideByShared(Expr x, Expr s, bool bounded) {
  constexpr int64_t kUnit = int64_t{1} << kF32FractionBits;
  Builder &b = x.getBuilder();
  Expr field = min(max(asBits(s) & (255 * kUnit), kUnit), 253 * kUnit);
  Expr factor = asF32((b.i32(254 * kUnit) - field) | (asBits(s) & INT32_MIN));
  s = s * factor;
  x = x * factor;
  Expr reciprocal = f32Like(s, 1) / s, estimate = x * reciprocal;
  // In this form a zero keeps its sign.
  Expr excess = multiplyAdd(estimate, s, applyOp<arith::NegFOp>(x));
  Expr quotient =
      multiplyAdd(applyOp<arith::NegFOp>(excess), reciprocal, estimate);
  return bounded ? quotient : select(isNan(quotient), estimate, quotient);
}

/// `x * factor`, or what has the same FP4 code where the factor is infinite: a
/// huge number, or +0 in place of NaN.
static Expr multiplyWithoutNan(Expr x, Expr factor) {
  Expr infinite = equal(absoluteOf(factor), f32Like(x, INFINITY));
  return multiplyAdd(x * clampTo(factor, -FLT_MAX, FLT_MAX),
                     select(infinite, f32Like(x, FLT_MAX), f32Like(x, 1)),
                     select(infinite, f32Like(x, 0), f32Like(x, -0.0)));
}

/// `1 / s`, exactly. Code 255, which is NaN, maps to itself.
static Expr reciprocalOfPower(Expr exponent) {
  Builder &b = exponent.getBuilder();
  return fromExponent(b.integer(exponent.type(), 254) - exponent);
}

/// The `t` of the op's description, less its offset, and without its clamp.
static Expr scaleElements(const Quantizer &how, Expr x, const Scaling &block,
                          ScalesAre scalesAre) {
  QTensorType type = how.type;
  std::optional<Rule> rule = how.rule;
  Expr one = f32Like(x, 1);
  if (type.getOffsetType())
    x = x - (rule ? block.lo : block.shift);
  if (rule == Rule::NvFp4) {
    Expr factor = (block.global ? one / block.global : one) / block.scale;
    return how.isGivenGlobal ? multiplyWithoutNan(x, factor) : x * factor;
  }
  if (block.exponent && !block.global)
    return x * reciprocalOfPower(block.exponent);
  if (rule && isPowerOfTwoRule(*rule))
    return x * reciprocalOfPower(exponentOfPower(block.scale));
  if (rule == Rule::Aqt) {
    Expr reciprocal = one / block.scale;
    return x * select(equal(reciprocal, f32Like(x, INFINITY)), one, reciprocal);
  }
  Expr scale = block.global ? block.scale * block.global : block.scale;
  // A given float zero point can cancel a quotient of any size.
  if (scalesAre == ScalesAre::PerElement ||
      (!rule && isa_and_present<FloatType>(type.getZeroType())))
    return x / scale;
  return divideByShared(x, scale, rule && !type.getOffsetType());
}

//===----------------------------------------------------------------------===//
// Rounding
//===----------------------------------------------------------------------===//

/// Under a rule a scaled element is NaN only where its block's scale is, and a
/// test for each block is cheaper. Null if the scales are given.
static Expr findNanBlocks(const Quantizer &how, const Scaling &block) {
  if (!how.rule)
    return {};
  return block.exponent ? equal(block.exponent, -1) : isNan(block.scale);
}

/// The integer for a value of small magnitude, in the low byte of an i32.
static Expr roundToInteger(Expr value, Expr random) {
  // The last place of this sum is 1.
  if (!random)
    return asBits(value + f32Like(value, 0x1.8p23));
  Expr scaled = absoluteOf(value) * (1 << kRandomWidth);
  Expr magnitude = (scaled.i32() + random) >> kRandomWidth;
  return select(value < 0, value.getBuilder().i32(0) - magnitude, magnitude);
}

/// Clamps before it rounds, which is the same because the bounds are integers.
static Expr integerCodes(const Quantizer &how, Expr t, const Scaling &block,
                         Expr random) {
  QTensorType type = how.type;
  std::optional<Rule> rule = how.rule;
  CodeRange range = getCodeRange(type.getCodeType());
  if (rule && (rule == Rule::Aqt || isPowerOfTwoRule(*rule)))
    range.min = -range.max;
  Expr zero = f32Like(t, 0), added = zero;
  if (isa_and_present<FloatType>(type.getZeroType()))
    t = t + block.shift;
  else if (type.getZeroType())
    added = block.shift;
  else if (block.lo)
    added = f32Like(t, static_cast<double>(range.min));

  Expr lo = f32Like(t, static_cast<double>(range.min)) - added;
  Expr hi = f32Like(t, static_cast<double>(range.max)) - added;
  // A NaN rounds to 0, and `maxnumf` drops it.
  if (Expr nan = findNanBlocks(how, block))
    lo = select(nan, zero, lo);
  else
    t = select(isNan(t), zero, t);
  t = applyOp<arith::MinNumFOp>(applyOp<arith::MaxNumFOp>(t, lo), hi);
  return (roundToInteger(t, random) + added.i32())
      .to(computeType(type.getCodeType()));
}

Expr computeCodes(const Quantizer &how, Expr x, Scaling scaling, Expr random,
                  ScalesAre scalesAre) {
  Builder &b = x.getBuilder();
  for (Expr *number : {&scaling.scale, &scaling.shift, &scaling.global,
                       &scaling.exponent, &scaling.lo})
    if (*number)
      *number = b.broadcast(*number, x.layout());
  Expr t = scaleElements(how, x.f32(), scaling, scalesAre);
  Type code = how.type.getCodeType();
  if (isa<IntegerType>(code))
    return integerCodes(how, t, scaling, random);
  Expr nan = findNanBlocks(how, scaling);
  return random ? narrowFloatStochastic(t, code, random, nan)
                : narrowFloat(t, code, nan);
}

} // namespace lowp::quantize
