//===- Rules.cpp - The arithmetic of one block and one element ------------===//
//
// Follows the descriptions of quantize and dequantize, in `float`.
//
//===----------------------------------------------------------------------===//

#include "Rules.h"

using namespace mlir;
using namespace lowp;
using namespace lowp::reference;

static float rne(float value) {
  return std::isnan(value) ? 0 : std::nearbyint(value);
}

static float storeAs(float value, FloatFormat format) {
  return static_cast<float>(format.saturate(value));
}

/// Rounds a finite value to one of the two multiples of `step` around it.
static double roundByChance(double value, double step, uint16_t noise) {
  double steps = std::fabs(value) / step, below = std::floor(steps);
  bool up = std::floor((steps - below) * 0x1p16) + noise >= 0x1p16;
  return std::copysign((up ? below + 1 : below) * step, value);
}

Quantizer::Quantizer(QTensorType type, std::optional<Rule> rule)
    : rule(rule), scaleFormat(FloatFormat::of(type.getScaleType())),
      shiftFormat(scaleFormat) {
  if (Type zero = type.getZeroType()) {
    shift = isa<FloatType>(zero) ? Shift::FloatZero : Shift::IntegerZero;
    shiftFormat = FloatFormat::of(zero);
  } else if (Type offset = type.getOffsetType()) {
    shift = Shift::Offset;
    shiftFormat = FloatFormat::of(offset);
  }
  IntegerRange range = IntegerRange::of(type.getCodeType());
  if (isa<FloatType>(type.getCodeType())) {
    codeFormat = FloatFormat::of(type.getCodeType());
    range = {-codeFormat->max, codeFormat->max};
  }
  qmin = static_cast<float>(range.min);
  qmax = static_cast<float>(range.max);
}

//===----------------------------------------------------------------------===//
// Blocks
//===----------------------------------------------------------------------===//

float Quantizer::keep(float scale) const {
  double kept = std::clamp<double>(scale, scaleFormat.tiny(), scaleFormat.max);
  if (scaleFormat.specials != FloatFormat::Specials::ExponentOnly)
    return static_cast<float>(scaleFormat.round(kept));
  double below = powerOfTwo(exponentOf(kept));
  return static_cast<float>(below == kept ? below : 2 * below);
}

/// Serves `aqt` too, which differs only on a block of zeros.
BlockNumbers Quantizer::absMax(float amax) const {
  float zero = qmin == 0 && shift != Shift::None ? (qmax + 1) / 2 : 0;
  if (amax == 0 && rule == Rule::AbsMax)
    return {1, zero};
  float divisor = codeFormat ? qmax : qmax - zero + 0.5F;
  double limit = double{std::numeric_limits<float>::max()} /
                 (codeFormat ? qmax : divisor + 0.5);
  double step = scaleFormat.step(limit);
  auto cap = static_cast<float>(std::floor(limit / step) * step);
  return {keep(std::min((amax == 0 ? 1 : amax) / divisor, cap)), zero};
}

BlockNumbers Quantizer::minMax(float lo, float hi) const {
  lo = std::clamp(lo, -0x1p126F, 0x1p126F);
  hi = std::clamp(hi, -0x1p126F, 0x1p126F);
  float amax = std::max(std::fabs(lo), std::fabs(hi));
  float levels = qmax - qmin;
  if (shift == Shift::IntegerZero) {
    lo = std::min(lo, 0.0F);
    hi = std::max(hi, 0.0F);
    float s = amax == 0 ? 1 : keep((hi - lo) / levels);
    return {s, std::clamp(qmin - rne(lo / s), qmin, qmax)};
  }
  if (shift == Shift::FloatZero) {
    float s =
        amax == 0 ? 1 : keep(std::max((hi - lo) / levels, amax * 0x1p-14F));
    return {s, storeAs(qmin - lo / s, shiftFormat)};
  }
  float s = keep(std::max(hi - lo, 1e-6F) / levels);
  return {s, storeAs(lo + (0 - qmin) * s, shiftFormat), lo};
}

float Quantizer::powerOfTwoScale(float amax, bool isStochastic) const {
  if (amax == 0)
    return keep(0x1p-127F);
  int emax = exponentOf(qmax);
  int mantissaBits = codeFormat ? codeFormat->precision - 1 : emax;
  int e = exponentOf(amax);
  double f = amax / powerOfTwo(e);
  bool roundsUp = f >= 2 - powerOfTwo(-mantissaBits - 1);

  int exponent = e - emax;
  if ((rule == Rule::Ceil && f > 1) || (rule == Rule::Even && roundsUp))
    ++exponent;
  if (rule == Rule::RCeil) {
    double least = amax * (1 / qmax);
    exponent = exponentOf(least);
    exponent += least > powerOfTwo(exponent);
  }
  // One step more, and an element could round to 2^128.
  if ((e == 127 && roundsUp) || !codeFormat || isStochastic)
    exponent = std::min(exponent, 127 - emax);
  int lowest = std::max(exponentOf(scaleFormat.tiny()), -127);
  return static_cast<float>(
      powerOfTwo(std::clamp(exponent, lowest, exponentOf(scaleFormat.max))));
}

float Quantizer::chooseGlobal(float amax) {
  if (!std::isfinite(amax))
    return static_cast<float>(kNaN);
  return amax == 0 ? 1 : std::max(amax / 2688, 0x1p-121F);
}

BlockNumbers Quantizer::chooseNumbers(float lo, float hi, float global,
                                      bool isStochastic) const {
  if (!std::isfinite(lo) || !std::isfinite(hi))
    return {static_cast<float>(kNaN)};
  float amax = std::max(std::fabs(lo), std::fabs(hi));
  if (rule == Rule::MinMax)
    return minMax(lo, hi);
  if (rule == Rule::NvFp4)
    return {
        storeAs(std::clamp(amax / 6 / global, 0x1p-6F, 448.0F), scaleFormat)};
  if (isPowerOfTwoRule(*rule))
    return {powerOfTwoScale(amax, isStochastic)};
  return absMax(amax);
}

//===----------------------------------------------------------------------===//
// Elements
//===----------------------------------------------------------------------===//

/// Returns the number that is rounded to make a code.
float Quantizer::scaleElement(float x, const BlockNumbers &block) const {
  float s = block.scale;
  if (shift == Shift::Offset)
    return (x - (rule ? block.origin : block.shift)) / s;
  if (!rule || rule == Rule::AbsMax || rule == Rule::MinMax) {
    float t = x / (s * block.global);
    return shift == Shift::FloatZero ? t + block.shift : t;
  }
  if (rule == Rule::NvFp4)
    return x * (1 / block.global / s);
  if (rule == Rule::Aqt)
    return std::clamp(x * (std::isinf(1 / s) ? 1 : 1 / s), -qmax, qmax);
  return std::clamp(x / s, -qmax, qmax);
}

double Quantizer::toCode(float x, const BlockNumbers &block,
                         std::optional<uint16_t> noise) const {
  float t = scaleElement(x, block);
  if (noise && std::isfinite(t))
    t = static_cast<float>(roundByChance(
        codeFormat ? std::clamp(t, qmin, qmax) : t,
        codeFormat ? codeFormat->step(std::min(std::fabs(t), qmax)) : 1,
        *noise));
  if (codeFormat)
    return std::isnan(t) ? kNaN : codeFormat->saturate(t);
  float code = rne(t);
  if (shift == Shift::IntegerZero)
    code += block.shift;
  else if (shift == Shift::Offset && rule)
    code += qmin;
  return std::clamp(code, qmin, qmax);
}

float Quantizer::fromCode(float code, const BlockNumbers &block) const {
  if (shift == Shift::Offset)
    return code * block.scale + block.shift;
  return (code - block.shift) * (block.scale * block.global);
}
