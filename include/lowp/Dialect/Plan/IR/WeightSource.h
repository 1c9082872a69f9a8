//===- WeightSource.h - The tensor that a matmul's kernel reads -*- C++ -*-===//

#ifndef LOWP_DIALECT_PLAN_IR_WEIGHTSOURCE_H
#define LOWP_DIALECT_PLAN_IR_WEIGHTSOURCE_H

#include "lowp/Dialect/Plan/IR/PlanDialect.h"

namespace lowp::plan {

/// Whether `prepare` can compute any element of `value` on its own, from
/// constants and weight arguments, and `lowp.derived_weights` allows that.
bool isDerivedWeight(mlir::Value value);

/// An argument marked `{lowp.weight}` or a derived weight, and the static
/// slices, reshapes and transposes that lead from it to some value, last first.
struct WeightView {
  mlir::Value root;
  llvm::SmallVector<mlir::Operation *> ops;
};

/// How `value` comes from a weight, if `prepare` can pack it.
std::optional<WeightView> findWeight(mlir::Value value);

/// Where a matmul's weights are stored, and the roles of the axes there. That
/// is `w` itself, unless `w` is gathered along batch axes. Then the kernel
/// reads the gather's input, whose gathered axis is the first of `batch`.
struct WeightSource {
  /// Of the first or the second weight.
  explicit WeightSource(MatmulOp op, unsigned index = 0);
  /// The same for x, whose m axes are then `n`.
  static WeightSource ofX(MatmulOp op);

  mlir::Value value;
  /// Null unless the kernel follows its indices.
  GatherOp gather;
  llvm::SmallVector<int64_t> batch, n, k;
};

/// Whether `prepare` packs the op's weights. On a GPU, only a kernel that
/// decodes them to the 16 bits of x gains from that.
bool isPacked(MatmulOp op);

/// Whether `use` is a matmul's `w`, and a gather that its kernel follows.
bool isFollowedGather(mlir::OpOperand &use);

/// Whether `use` is a weight of a matmul that may pack it, or the input of a
/// gather that only such kernels read. If it is a weight, `run` then needs only
/// its sizes.
bool isReadByMatmulOnly(mlir::OpOperand &use);

} // namespace lowp::plan

#endif // LOWP_DIALECT_PLAN_IR_WEIGHTSOURCE_H
