//===- Ranges.h - What values an element can have ---------------*- C++ -*-===//

#ifndef LOWP_LIB_CONVERSION_RAISE_ELEMENTS_RANGES_H
#define LOWP_LIB_CONVERSION_RAISE_ELEMENTS_RANGES_H

#include "Elements.h"

namespace lowp::raising {

/// An element that is always a whole number from `min` to `max`.
struct Whole {
  /// An integer or a float.
  Node *node;
  /// How to read the bits of an integer.
  bool isSigned;
  int64_t min, max;

  bool fits(mlir::Type code) const;
  /// The narrowest code type that holds it, or null.
  mlir::Type findCodeType() const;
  /// From the value of `node` to the same number as a signless `type`.
  mlir::Value convert(Builder &b, mlir::Value value, mlir::Type type) const;
};

/// An integer, without the casts that keep its value. Its range follows from
/// its arithmetic, and from the contents of constants.
Whole readInteger(Space &space, Node *node, bool isSigned);

/// The same for a float that is a cast of an integer, or a constant.
std::optional<Whole> readWholeFloat(Space &space, Node *node);

/// A maximum or a minimum with a constant, in any of its spellings.
struct Bound {
  Node *value;
  double limit;
  bool isLower;
  /// A NaN stays NaN.
  bool keepsNaN;
  /// It is torch-mlir's clamp, which loses a NaN that PyTorch's keeps.
  bool isTorchClamp = false;
};
std::optional<Bound> readBound(Space &space, Node *node);

/// A number that a float is never below, unless it is NaN.
double findLowerBound(Space &space, Node *node);

} // namespace lowp::raising

#endif // LOWP_LIB_CONVERSION_RAISE_ELEMENTS_RANGES_H
