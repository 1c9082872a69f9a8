//===- Tensor.h - The rules for a caller's buffers --------------*- C++ -*-===//

#ifndef LOWP_LIB_RUNTIME_TENSOR_H
#define LOWP_LIB_RUNTIME_TENSOR_H

#include "lowp/Runtime/Runtime.h"

#include <cstdint>
#include <ostream>

namespace lowp::runtime {

/// A caller's buffer, beside the part that it stands for.
struct BoundPart {
  const LowpPart &part;
  const LowpTensor &tensor;
  bool isResult;

  /// Checks the rank and the sizes. The rest may be called only after this.
  LowpStatus checkSizes() const;

  /// Checks the strides, and the pointer's alignment.
  LowpStatus checkLayout() const;

  /// Checks that no two elements share an address.
  LowpStatus checkWritable() const;

  bool isEmpty() const;

  /// Writes the strides that generated code sees: the caller's, except where
  /// they cannot change an address. There they are row-major, so that a stray
  /// stride on an axis of size 1 does not cost the fast path.
  void getStrides(int64_t *strides) const;
};

/// Names the part for a message, as in "the scale of argument 1".
std::ostream &operator<<(std::ostream &stream, const BoundPart &bound);

/// Prints sizes as MLIR does, such as "?x4096".
struct Shape {
  const int64_t *sizes;
  int64_t rank;
};
std::ostream &operator<<(std::ostream &stream, const Shape &shape);

} // namespace lowp::runtime

#endif // LOWP_LIB_RUNTIME_TENSOR_H
