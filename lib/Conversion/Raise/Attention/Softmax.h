//===- Softmax.h - Weights that are a softmax of products -------*- C++ -*-===//

#ifndef LOWP_LIB_CONVERSION_RAISE_ATTENTION_SOFTMAX_H
#define LOWP_LIB_CONVERSION_RAISE_ATTENTION_SOFTMAX_H

#include "Masks.h"

namespace lowp::raising {

/// One step after the scaling: it adds `node`, or with a `fill` it puts that in
/// the logit's place unless the i1 `node` is `keepsIf`.
struct LogitEdit {
  Node *node;
  std::optional<double> fill;
  bool keepsIf = true;
};

/// `softmax(cap(scale * factors... * (q . k)) + biases...)` over the seen keys.
struct Softmax {
  Node *q = nullptr, *k = nullptr;
  /// The digits of the sum in `q . k`.
  Digits channels;
  double scale = 1;
  std::optional<double> cap;
  llvm::SmallVector<Node *> factors, biases;
  llvm::SmallVector<Condition> conditions;
  /// The steps that those two come from, last first.
  llvm::SmallVector<LogitEdit> edits;
  /// The greatest logit of a hidden key. If it is finite, a row of them has
  /// weights.
  double hiddenLogit = kMinusInfinity;
  /// Whether the logits or the exponentials are rounded to less than f32.
  bool isNarrow = false;
  llvm::StringRef obstacle;
};

/// Reads the weight of the key whose digits are `keys`.
std::optional<Softmax> readSoftmax(Space &space, Node *weight,
                                   llvm::ArrayRef<Digit> keys);

/// The elements of both operands at one element of an einsum's result. Summed
/// labels get new digits, which are added to `summed`.
std::optional<std::array<Node *, 2>> openEinsum(Space &space, Node *load,
                                                Digits &summed);

} // namespace lowp::raising

#endif // LOWP_LIB_CONVERSION_RAISE_ATTENTION_SOFTMAX_H
