//===- Biases.h - Masks and biases as an attention's one bias ---*- C++ -*-===//

#ifndef LOWP_LIB_CONVERSION_RAISE_ATTENTION_BIASES_H
#define LOWP_LIB_CONVERSION_RAISE_ATTENTION_BIASES_H

#include "Softmax.h"

namespace lowp::raising {

/// A softmax's conditions and biases as one tensor, or null if that would split
/// a ragged axis. `axes` are `bhsn`.
mlir::Value buildBias(Space &space, Builder &b, const Softmax &softmax,
                      Index axes);

/// The same where hidden keys have finite logits. In a row of only such, the
/// products play no part, so its query must be 0.
struct FilledBias {
  mlir::Value bias;
  /// An i1 for each row.
  Node *isHidden;
};
std::optional<FilledBias> buildFilledBias(Space &space, Builder &b,
                                          const Softmax &softmax, Index axes);

} // namespace lowp::raising

#endif // LOWP_LIB_CONVERSION_RAISE_ATTENTION_BIASES_H
