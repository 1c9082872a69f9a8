//===- Quantize.cpp - Codes from values, and values from codes ------------===//

#include "../FloatBits.h"
#include "Ops.h"
#include "Rounding.h"
#include "Rules.h"

using namespace mlir;

namespace lowp::to_linalg {

/// What the op's description calls `t`. `global` is null if the type has none.
static Scalar scaleElement(Scalar x, Scalar scale, Scalar global,
                           QuantizeOp op) {
  std::optional<Rule> rule = op.getRule();
  QTensorType type = op.getType();
  Scalar one = x.like(1);
  if (rule == Rule::NvFp4)
    return x * ((global ? one / global : one) / scale);
  if (global)
    return x / (scale * global);

  bool hasPowerRule = rule && isPowerOfTwoRule(*rule);
  bool isPower = hasPowerRule || isa<Float8E8M0FNUType>(type.getScaleType());
  Scalar t;
  if (isPower) {
    t = x * invertPowerOfTwo(scale);
  } else if (rule == Rule::Aqt) {
    Scalar r = one / scale;
    t = x * r.unless(r.equals(HUGE_VAL), one);
  } else {
    t = x / scale;
  }
  double largest = largestCode(type.getCodeType());
  return hasPowerRule || rule == Rule::Aqt ? t.clamp(-largest, largest) : t;
}

Value lower(Builder &b, QuantizeOp op) {
  QTensorType type = op.getType();
  Type code = type.getCodeType();
  Scalars sizes = sizesOf(b, op.getInput());
  Parts parts(type);
  parts[PartRole::Scale] = op.getScale();
  parts[PartRole::Zero] = op.getZero();
  parts[PartRole::Offset] = op.getOffset();
  parts[PartRole::Global] = op.getGlobal();
  parts.requireSizes(b, sizes);
  Value least = op.getRule() ? applyRule(b, op, parts) : Value();
  Scalar seed = op.getSeed() ? elementAt(b, op.getSeed(), {}) : Scalar();

  auto quantizeElement = [&](ArrayRef<Scalar> elements) -> Scalars {
    Scalars at = loopIndices(b, type.getRank());
    Scalar x = elements[0].to(b.getF32Type());
    bool countsFromLeast = type.getOffsetType() && least;
    if (countsFromLeast)
      x = x - elementAt(b, least, parts.partIndices(PartRole::Scale, at))
                  .clamp(-kMinMaxLimit, kMinMaxLimit);
    else if (Scalar offset = parts.read(b, PartRole::Offset, at))
      x = x - offset;
    Scalar scale = parts.read(b, PartRole::Scale, at);
    Scalar t = scaleElement(x, scale, parts.read(b, PartRole::Global, at), op);
    Scalar random =
        seed ? randomBits(seed,
                          rowMajorPosition(b, at, sizes).to(b.getI64Type()))
             : Scalar();
    if (isa<FloatType>(code))
      return {roundToFloat(t, code, random)};

    auto [qmin, qmax] = getCodeRange(code);
    Scalar zero = parts.read(b, PartRole::Zero, at);
    bool addsFirst = isa_and_present<FloatType>(type.getZeroType());
    Scalar c = roundToInteger(addsFirst ? t + zero : t, random);
    if (zero && !addsFirst)
      c = c + zero;
    if (countsFromLeast)
      c = c + qmin;
    return {c.clamp(qmin, qmax).to(code)};
  };
  parts[PartRole::Codes] = tabulate(b, withElements(type, code), sizes,
                                    op.getInput(), quantizeElement)[0];
  return parts.assemble(b);
}

Parts quantizeToParts(Builder &b, QTensorType type, Value values,
                      Value scales) {
  auto op = QuantizeOp::create(b, Type(type), values, scales, Value(), Value(),
                               scales ? RuleAttr()
                                      : b.getAttr<RuleAttr>(Rule::AbsMax));
  Value result = lower(b, op);
  op.erase();
  return Parts::of(b, result);
}

Value dequantize(Builder &b, Value qtensor, Type compute, Type element) {
  Parts parts = Parts::of(b, qtensor);
  auto dequantizeElement = [&](ArrayRef<Scalar> elements) -> Scalars {
    Scalars at = loopIndices(b, parts.type.getRank());
    Scalar value = elements[0].to(compute);
    Scalar scale = parts.read(b, PartRole::Scale, at).to(compute);
    if (Scalar zero = parts.read(b, PartRole::Zero, at))
      value = value - zero.to(compute);
    if (Scalar global = parts.read(b, PartRole::Global, at))
      scale = scale * global.to(compute);
    value = value * scale;
    if (Scalar offset = parts.read(b, PartRole::Offset, at))
      value = value + offset.to(compute);
    return {value.to(element)};
  };
  Value codes = parts[PartRole::Codes];
  return tabulate(b, withElements(parts.type, element), sizesOf(b, codes),
                  codes, dequantizeElement)[0];
}

Value lower(Builder &b, DequantizeOp op) {
  return dequantize(b, op.getInput(), b.getF32Type(),
                    op.getType().getElementType());
}

} // namespace lowp::to_linalg
