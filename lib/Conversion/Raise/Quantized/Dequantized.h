//===- Dequantized.h - An element that is a code times a scale --*- C++ -*-===//

#ifndef LOWP_LIB_CONVERSION_RAISE_QUANTIZED_DEQUANTIZED_H
#define LOWP_LIB_CONVERSION_RAISE_QUANTIZED_DEQUANTIZED_H

#include "../Elements/Ranges.h"

namespace lowp::raising {

/// `(codes - zero) * scales...`, or `codes * scales... + offset`.
struct Dequantized {
  Node *codes;
  mlir::Type codeType;
  /// Integer codes, and what was subtracted from them in place of a zero point.
  std::optional<Whole> whole;
  int64_t shift = 0;
  /// The bits of float codes that are looked up in a table.
  std::optional<Whole> bits;

  Node *zero = nullptr;
  /// The zero point, if it is an integer that a code type holds.
  std::optional<Whole> wholeZero;
  llvm::SmallVector<Node *, 2> scales;
  Node *offset = nullptr;
  bool negatesOffset = false;

  /// The types below f32 to which a step rounds.
  llvm::SmallSetVector<mlir::Type, 2> roundings;
  /// Why no qtensor has this value.
  llvm::StringRef obstacle;

  bool hasOnlyCodes() const { return !zero && scales.empty() && !offset; }
  /// Whether dropping the roundings is within what a kernel may do to an
  /// operand that it multiplies by one of the type `partner`, or else by narrow
  /// codes.
  bool roundsNoMoreThan(mlir::Type partner) const;
};

/// `b` builds what is needed to name the parts of a qtensor.
std::optional<Dequantized> readDequantized(Space &space, Builder &b,
                                           Node *node);

/// Integer codes, less any zero point.
std::optional<Dequantized> readShiftedInteger(Space &space, const Whole &whole);

/// The blocks in which something with these digits is the same.
struct Blocks {
  llvm::SmallVector<int64_t> sizes;
  /// The axes of a tensor with one element for each.
  Index index;
};
Blocks findBlocks(Space &space, llvm::ArrayRef<Digits> axes,
                  llvm::ArrayRef<Digit> dependence);

/// The digits along which the scales, the zero point or the offset may vary.
Digits findScaleDigits(Space &space, const Dequantized &value);

/// A qtensor with these axes, or a plain tensor if there are only codes. Null
/// if that would split a ragged axis.
mlir::Value buildQuantized(Space &space, Builder &b, const Dequantized &value,
                           llvm::ArrayRef<Digits> axes);

/// Tensors of `node` as a scale or zero point, and of `whole` as a `type`.
mlir::Value buildFloatPart(Space &space, Builder &b, Node *node,
                           llvm::ArrayRef<Digits> axes);
mlir::Value buildWholePart(Space &space, Builder &b, const Whole &whole,
                           mlir::Type type, llvm::ArrayRef<Digits> axes,
                           int64_t shift = 0);

/// Whether `node` comes from nothing but constants and weight arguments.
bool isFixed(Space &space, Node *node);

} // namespace lowp::raising

#endif // LOWP_LIB_CONVERSION_RAISE_QUANTIZED_DEQUANTIZED_H
