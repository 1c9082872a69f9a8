//===- Operand.h - Tensors that are addressed by labels ---------*- C++ -*-===//

#ifndef LOWP_LIB_CONVERSION_LOWPTOTILE_ATTENTION_OPERAND_H
#define LOWP_LIB_CONVERSION_LOWPTOTILE_ATTENTION_OPERAND_H

#include "../Common/Buffer.h"
#include "../Matmul/Operand.h"

#include <map>

namespace lowp::attention {

/// Sums of a few positions and lengths then fit an i32.
inline constexpr int64_t kMostTokens = int64_t{1} << 28;

/// Coordinates by the op's labels, as i32 scalars or tiles of one layout. Those
/// that it lacks are 0.
using Point = std::map<char, Expr>;

/// An operand or a result, which is addressed by the labels of its axes.
struct Operand {
  explicit operator bool() const { return !parts.empty(); }
  const Buffer &buffer() const { return parts.front(); }
  Expr stride(char label) const {
    return buffer().strides[term.labels.find(label)];
  }

  bool scalesEachKey() const {
    return term.scalesVaryAlong(AttentionOp::kKeyLabels);
  }

  // Of q, k, v, or a table with a row for each position.
  int64_t tokenAxis() const {
    return static_cast<int64_t>(term.labels.find_first_of("snrt"));
  }
  /// Those of neither tokens nor channels.
  llvm::ArrayRef<int64_t> otherAxes() const;
  /// On the host: as batches of tokens, whose channels are the k of a matmul.
  matmul::Operand asLines() const;
  /// On the host: makes each token a run of aligned vectors, if need be in a
  /// copy.
  void align(FunctionLowering &lowering, bool byBoxes);

  // Inside a kernel. A mask is a tile.
  Exprs coordsOf(const Point &point) const;
  Expr offsetAt(const Point &point) const;
  /// A float or an i1, as f32 or i1.
  Expr load(const Point &point, Expr mask) const;
  /// An i32 of a one-dimensional operand, as a scalar.
  Expr entry(Expr index) const;
  /// As f32, or 1 if the operand has no scales.
  Expr loadScales(const Point &point, Expr mask) const;

  LabelledValue term;
  Buffers parts;
};

/// On the host: requires that the term's sizes are those that earlier ones gave
/// their labels, and adds its own. `op` is what a message calls its op.
void agreeOnSizes(const LabelledValue &term, llvm::ArrayRef<Expr> given,
                  llvm::StringRef op, Point &sizes);

/// On the host: an operand of the op, whose sizes `agreeOnSizes`.
Operand readOperand(const LabelledValue &term, llvm::StringRef op, Point &sizes,
                    FunctionLowering &lowering);

/// On the host: the sizes of a result, which `agreeOnSizes` too.
Exprs sizesOfResult(Builder &b, const LabelledValue &term, llvm::StringRef op,
                    Point &sizes);

/// Fails unless kernels can hold a token with this many channels.
mlir::LogicalResult checkHeadSize(mlir::Operation *op, int64_t size);

} // namespace lowp::attention

#endif // LOWP_LIB_CONVERSION_LOWPTOTILE_ATTENTION_OPERAND_H
