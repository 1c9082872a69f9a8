//===- Rules.h - The arithmetic of one block and one element ----*- C++ -*-===//

#ifndef LOWP_LIB_REFERENCE_QUANTIZE_RULES_H
#define LOWP_LIB_REFERENCE_QUANTIZE_RULES_H

#include "../Numbers.h"
#include "lowp/Dialect/Lowp/IR/LowpDialect.h"

namespace lowp::reference {

/// The numbers that the elements of a block share.
struct BlockNumbers {
  float scale;
  /// The zero point or offset.
  float shift = 0;
  /// What `minmax` with an offset measures the elements from. It is not stored.
  float origin = 0;
  float global = 1;
};

/// A format, with the rule that makes its scales if they are not given.
class Quantizer {
public:
  explicit Quantizer(QTensorType type, std::optional<Rule> rule = std::nullopt);

  /// `nvfp4`'s global scale, for elements whose greatest magnitude is `amax`.
  static float chooseGlobal(float amax);

  /// Applies the rule to a block with this least and greatest element.
  BlockNumbers chooseNumbers(float lo, float hi, float global,
                             bool isStochastic) const;

  /// The value of an element's code. `noise` is the 16 random bits of
  /// stochastic rounding.
  double toCode(float x, const BlockNumbers &block,
                std::optional<uint16_t> noise) const;

  float fromCode(float code, const BlockNumbers &block) const;

private:
  enum class Shift : uint8_t { None, IntegerZero, FloatZero, Offset };

  float keep(float scale) const;
  BlockNumbers absMax(float amax) const;
  BlockNumbers minMax(float lo, float hi) const;
  float powerOfTwoScale(float amax, bool isStochastic) const;
  float scaleElement(float x, const BlockNumbers &block) const;

  std::optional<Rule> rule;
  Shift shift = Shift::None;
  /// None for integer codes.
  std::optional<FloatFormat> codeFormat;
  float qmin, qmax;
  FloatFormat scaleFormat;
  FloatFormat shiftFormat;
};

} // namespace lowp::reference

#endif // LOWP_LIB_REFERENCE_QUANTIZE_RULES_H
