//===- Program.h - A function and its inputs, being evaluated ---*- C++ -*-===//
//
// `Program` steps through a function. It works out every value's shape, but
// stores a tensor only where a later op needs the whole of it. Everything else
// is sampled: computed on demand, for the wanted elements only.
//
//===----------------------------------------------------------------------===//

#ifndef LOWP_LIB_REFERENCE_PROGRAM_PROGRAM_H
#define LOWP_LIB_REFERENCE_PROGRAM_PROGRAM_H

#include "../Estimates.h"
#include "../Parts.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"

#include <map>

namespace lowp::reference {

/// How many elements to sample at once: enough that an einsum decodes each
/// weight for many rows.
inline constexpr int64_t kSampleSize = 1 << 19;

/// The values outside `op` whose elements, not just sizes, it reads.
llvm::SmallVector<mlir::Value> getDataOperands(mlir::Operation *op);

/// Whether a correct kernel may compute `op` with an error, from exact
/// operands.
bool introducesError(mlir::Operation *op);

/// The elements of `tensor` at `indices`, as exact values.
Estimates readElements(const Tensor &tensor, const Indices &indices);

/// Turns an error into a diagnostic.
template <typename T>
mlir::FailureOr<T> reportAt(mlir::Location loc, llvm::Expected<T> result) {
  if (!result)
    return mlir::emitError(loc) << toString(result.takeError());
  return std::move(*result);
}

/// Says that the interpreter cannot run `op`.
mlir::LogicalResult refuseOp(mlir::Operation *op);

/// Checks that the last parts of a qtensor fit codes of this shape.
mlir::LogicalResult checkBlockCounts(mlir::Location loc, QTensorType type,
                                     llvm::ArrayRef<int64_t> shape,
                                     llvm::ArrayRef<Tensor> lastParts);

/// Checks that the interpreter can hold values of this element type.
mlir::LogicalResult checkElementType(mlir::Location loc, mlir::Type type);

class Program {
public:
  /// With `withIntervals`, inexact values carry their bounds.
  explicit Program(bool withIntervals, Fp8Cores fp8 = {})
      : withIntervals(withIntervals), fp8(fp8) {}

  /// Binds the arguments, then steps through the ops, calling `afterOp` on
  /// each.
  mlir::LogicalResult
  run(mlir::func::FuncOp function, llvm::ArrayRef<Tensor> inputs,
      llvm::function_ref<mlir::LogicalResult(mlir::Operation *)> afterOp = {});

  llvm::ArrayRef<int64_t> getShape(mlir::Value value) const {
    return states.at(value).shape;
  }
  bool isExact(mlir::Value value) const { return !states.at(value).inexact; }

  /// Computes and stores the whole of an exact value.
  mlir::FailureOr<Parts> materialize(mlir::Value value);

  /// From now on, `value` is exactly this.
  void store(mlir::Value value, Parts parts);

  /// Computes some elements of a scalar or a plain tensor.
  mlir::FailureOr<Estimates> sample(mlir::Value value,
                                    const Indices &indices) const;
  /// Computes a value in the body of `op` at some points. `loops` has the
  /// points' indices along each loop, of which there is at least one.
  mlir::FailureOr<Estimates> sampleInBody(mlir::linalg::LinalgOp op,
                                          mlir::Value value,
                                          llvm::ArrayRef<Indices> loops) const;

private:
  friend class Sampler;

  struct State {
    llvm::SmallVector<int64_t, 4> shape;
    /// Empty unless the value is stored.
    Parts parts;
    bool inexact = false;
    /// All elements of a reduction, which many samples would each need.
    std::optional<Estimates> reduced;
    /// The longest chain of ops that sampling the value goes through.
    int depth = 0;
    /// For an einsum's result, its equation with the actual sizes.
    std::optional<Equation> equation;
    /// For a slice, the index in its source of its first element, and how far
    /// each of its axes steps there.
    int64_t origin = 0;
    llvm::SmallVector<int64_t, 4> steps;
  };

  mlir::LogicalResult bindArguments(mlir::func::FuncOp function,
                                    llvm::ArrayRef<Tensor> inputs);
  mlir::LogicalResult step(mlir::Operation *op);

  // StepLowp.cpp.
  mlir::LogicalResult stepLowp(mlir::Operation *op);
  mlir::LogicalResult stepEinsum(EinsumOp op, llvm::ArrayRef<Parts> operands);
  mlir::LogicalResult stepAttention(AttentionOp op);
  mlir::LogicalResult stepUpdate(UpdateScaleOp op,
                                 llvm::ArrayRef<Tensor> operands);
  template <typename Op>
  mlir::LogicalResult stepTokens(Op op, llvm::ArrayRef<Parts> operands);
  /// Takes a `lowp.quantize` or a `lowp.assemble`.
  mlir::LogicalResult stepQuantize(mlir::Operation *op, Parts operands);

  // StepUpstream.cpp.
  mlir::LogicalResult stepUpstream(mlir::Operation *op);
  mlir::LogicalResult stepTensor(mlir::Operation *op);
  mlir::LogicalResult stepSlice(mlir::tensor::ExtractSliceOp op);
  mlir::LogicalResult stepLinalg(mlir::linalg::LinalgOp op);
  mlir::LogicalResult stepReduction(mlir::linalg::LinalgOp op,
                                    llvm::ArrayRef<int64_t> loopSizes);
  mlir::LogicalResult stepElementwise(mlir::Operation *op);
  /// Fills the dynamic sizes of `shape` from `sizes`.
  mlir::FailureOr<llvm::SmallVector<int64_t>>
  resolveSizes(llvm::ArrayRef<int64_t> shape, mlir::ValueRange sizes);

  /// Records a value that will be sampled, after checking its shape and type.
  mlir::LogicalResult define(mlir::Value value, llvm::ArrayRef<int64_t> shape);
  mlir::LogicalResult storeScalar(mlir::Value value, int64_t number);

  bool withIntervals;
  Fp8Cores fp8;
  struct ByAddress {
    bool operator()(mlir::Value a, mlir::Value b) const {
      return std::less<>()(a.getAsOpaquePointer(), b.getAsOpaquePointer());
    }
  };
  /// Not a DenseMap, so that references stay valid.
  std::map<mlir::Value, State, ByAddress> states;
};

} // namespace lowp::reference

#endif // LOWP_LIB_REFERENCE_PROGRAM_PROGRAM_H
