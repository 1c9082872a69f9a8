//===- Rules.h - The arithmetic of lowp.quantize ----------------*- C++ -*-===//

#ifndef LOWP_LIB_CONVERSION_LOWPTOTILE_QUANTIZE_RULES_H
#define LOWP_LIB_CONVERSION_LOWPTOTILE_QUANTIZE_RULES_H

#include "../Common/Blocks.h"
#include "../Common/Floats.h"

namespace lowp::quantize {

inline Expr f32Like(Expr like, double value) {
  return like.getBuilder().real(like.getBuilder().getF32Type(), value);
}

/// It keeps a NaN.
inline Expr clampTo(Expr value, double lo, double hi) {
  return min(max(value, f32Like(value, lo)), f32Like(value, hi));
}

/// From an E8M0 code to its f32, and from a power of two back to its code, as
/// an i8.
Expr fromExponent(Expr exponent);
Expr exponentOfPower(Expr power);

/// What matters here of a `lowp.quantize`, or of another op that quantizes.
struct Quantizer {
  Quantizer(QTensorType type, std::optional<Rule> rule)
      : type(type), rule(rule) {}
  Quantizer(QuantizeOp op)
      : type(op.getType()), rule(op.getRule()), hasSeed(op.getSeed()),
        isGivenGlobal(op.getGlobal()) {}

  QTensorType type;
  std::optional<Rule> rule;
  bool hasSeed = false, isGivenGlobal = false;
};

/// All that the codes of a block depend on.
struct Scaling : BlockNumbers {
  /// For `minmax` with an offset, what the least code is measured from.
  Expr lo;
};

//===----------------------------------------------------------------------===//
// Scales (Rules.cpp)
//===----------------------------------------------------------------------===//

/// Applies the op's rule to blocks with these ends. Only `minmax` takes `lo`;
/// for the others `hi` is the greatest magnitude. `global` may be null.
Scaling applyRule(const Quantizer &how, Expr lo, Expr hi, Expr global);

/// The global scale of `nvfp4` for elements with this greatest magnitude.
Expr globalScaleOf(Expr amax);

/// The scale and the shift as `storeElements` takes them for the type's parts.
Expr storedScale(QTensorType type, const BlockNumbers &numbers);
Expr storedShift(mlir::Type element, const BlockNumbers &numbers);

//===----------------------------------------------------------------------===//
// Codes (Codes.cpp)
//===----------------------------------------------------------------------===//

/// The 16 random bits, in an i32, of the element at `8 * eights + rest`. The
/// seed is two i32.
Expr randomBits(Expr seedLow, Expr seedHigh, Expr eights, Expr rest);

/// Whether each thread has many elements for each scale, which makes it worth
/// finding the scale's reciprocal.
enum class ScalesAre : uint8_t { Shared, PerElement };

/// The codes of the tile `x`, as signless integers of their own width. `random`
/// is null unless the rounding is stochastic.
Expr computeCodes(const Quantizer &how, Expr x, Scaling scaling, Expr random,
                  ScalesAre scalesAre);

} // namespace lowp::quantize

#endif // LOWP_LIB_CONVERSION_LOWPTOTILE_QUANTIZE_RULES_H
