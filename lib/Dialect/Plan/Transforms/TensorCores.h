//===- TensorCores.h - A product of two terms as a matmul -------*- C++ -*-===//

#ifndef LOWP_LIB_DIALECT_PLAN_TRANSFORMS_TENSORCORES_H
#define LOWP_LIB_DIALECT_PLAN_TRANSFORMS_TENSORCORES_H

#include "Terms.h"

namespace lowp::plan {

/// One step of an einsum: the sum of products of two terms.
struct PairProduct {
  const Equation &equation;
  std::array<Term, 2> terms;
  /// The result's labels and type.
  llvm::StringRef output;
  mlir::RankedTensorType type;
  mlir::Type accumulator;
  /// The einsum's `lowp.schedule`, or null. It overrides the comparison of
  /// costs.
  mlir::Attribute schedule;
  AccumulateAttr accumulate;
  /// Whether no choice may depend on a size that is not summed.
  bool batchInvariant;
  bool onCpu;
};

struct MatmulAttempt {
  /// Null if the step should run on CUDA cores. It may have more labels than
  /// the output or another element type, which a contraction must then remove.
  Term result;
  /// Why tensor cores cannot take a matrix product, and the remedy. It is empty
  /// if the step is no such product, or they would merely be slower.
  std::string obstacle;
};

/// Builds a `lowp_plan.matmul`, and what prepares its operands, if that is
/// exact and is cheaper than CUDA cores. Otherwise it leaves the IR as it was.
MatmulAttempt tryMatmul(mlir::ImplicitLocOpBuilder &b,
                        const PairProduct &product);

/// Makes a matmul of `op`, or else leaves it for CUDA cores with a remark.
mlir::LogicalResult planGrouped(GroupedEinsumOp op, bool onCpu);

/// Gives a new matmul the epilogue that rounds its sum to its type, after
/// multiplying by its one input if it has one.
void beginEpilogue(MatmulOp op);

/// What a remark says of a step that gets no matmul on a CPU.
constexpr llvm::StringLiteral kRunsOnGeneralKernel =
    " einsum runs on the general kernel, which is slower than a matmul's: ";

constexpr llvm::StringLiteral kSumsMayWrap =
    "its integer sums may pass 2^31; make the summed sizes static and smaller, "
    "or the result i32, or an operand a qtensor if rounding is acceptable";

} // namespace lowp::plan

#endif // LOWP_LIB_DIALECT_PLAN_TRANSFORMS_TENSORCORES_H
