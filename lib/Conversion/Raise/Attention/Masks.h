//===- Masks.h - Which keys a query sees ------------------------*- C++ -*-===//

#ifndef LOWP_LIB_CONVERSION_RAISE_ATTENTION_MASKS_H
#define LOWP_LIB_CONVERSION_RAISE_ATTENTION_MASKS_H

#include "../Elements/Elements.h"

#include "lowp/Dialect/Lowp/IR/LowpDialect.h"

namespace lowp::raising {

/// A key is seen only where the i1 `node` is `value`.
struct Condition {
  Node *node;
  bool value;
};

/// Adds `condition` as the simplest ones that all hold exactly when it does.
void addCondition(Space &space, llvm::SmallVectorImpl<Condition> &all,
                  Condition condition);

/// The conditions that only compare the positions of a query and a key.
struct Band {
  Mask mask;
  /// The side of a window, or -1.
  int64_t left = -1;
  /// The digits of a query's position.
  Digits queries;
  /// Whether each query sees a key, if there is any.
  bool leavesEachRowAKey;
};

/// Finds a causal mask, and removes its conditions from `all`.
std::optional<Band> takeBand(Space &space,
                             llvm::SmallVectorImpl<Condition> &all,
                             llvm::ArrayRef<Digit> keys);

} // namespace lowp::raising

#endif // LOWP_LIB_CONVERSION_RAISE_ATTENTION_MASKS_H
