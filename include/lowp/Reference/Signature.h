//===- Signature.h - A function's inputs and outputs ------------*- C++ -*-===//
//
// Arguments and results pass as one flat list of tensors, in the order of their
// .npy files: a tensor is one, a scalar is one of rank 0, and a qtensor is its
// parts in a row.
//
//===----------------------------------------------------------------------===//

#ifndef LOWP_REFERENCE_SIGNATURE_H
#define LOWP_REFERENCE_SIGNATURE_H

#include "lowp/Dialect/Lowp/IR/LowpDialect.h"
#include "lowp/Reference/Tensor.h"
#include "lowp/Support/Npy.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace lowp::reference {

/// One tensor of a flat list.
struct Slot {
  /// The position of the argument or result that it belongs to.
  unsigned owner;
  /// Which part of a qtensor it is; none for a plain tensor or a scalar.
  std::optional<PartRole> role;
  mlir::RankedTensorType type;

  /// With the noun "argument": "argument 0" or "the scale of argument 1".
  std::string describe(llvm::StringRef noun) const;
};

/// Fails on a type that is not a ranked tensor, a qtensor or a scalar.
llvm::Expected<llvm::SmallVector<Slot>> flatten(mlir::TypeRange types);

/// For each slot of the function's results, that of the argument which
/// `lowp.inplace` ties it to, if one is. Its types must flatten.
llvm::SmallVector<std::optional<size_t>>
findTiedSlots(mlir::func::FuncOp function);

/// Converts a file's values to `type`, whose dynamic sizes the file decides.
/// Floats round once to the nearest, ties to even. A wrong shape is an error,
/// as are a fractional or out-of-range integer, a finite float that
/// overflows, and any value that a narrow float or E8M0 does not hold exactly.
/// Integers are limited to 2^53, but a `tensor<i64>`, which may be a seed,
/// keeps all its bits.
llvm::Expected<Tensor> fromNpy(const NpyArray &array,
                               mlir::RankedTensorType type);

/// Writes a whole .npy file. bf16, narrow floats and E8M0 widen to float32, and
/// 4-bit integers to int8 or uint8.
void writeNpy(llvm::raw_ostream &stream, const Tensor &tensor);

/// Reads one file for each slot of `types`, and checks that the parts of each
/// qtensor fit together.
llvm::Expected<llvm::SmallVector<Tensor>>
readInputs(mlir::TypeRange types, llvm::ArrayRef<std::string> paths);

size_t countDynamicSizes(mlir::TypeRange types);

/// One of `sizes` sets every dynamic size of `types`, and several set each in
/// turn. An error lacks its subject.
llvm::Expected<llvm::SmallVector<mlir::Type>>
withSizes(mlir::TypeRange types, llvm::ArrayRef<int64_t> sizes);

/// Makes the function return these too.
void appendResults(mlir::func::FuncOp function, mlir::ValueRange values);

/// Makes one tensor for each slot of `types`, which must have static shapes.
/// The same seed gives the same bits on every
/// machine. Floats are about standard normal, integers uniform, and a qtensor's
/// values of about the size of a trained layer's.
llvm::Expected<llvm::SmallVector<Tensor>> randomInputs(mlir::TypeRange types,
                                                       uint64_t seed);

/// Rewrites those `inputs` that are the sizes or the ids of a grouped einsum
/// with seeded values that make sense. Every fourth group from the third is
/// empty, and about an eighth of the rows or ids are in no group. An
/// attention's lengths, starts and pages get such values too.
void randomizeGroups(mlir::func::FuncOp function,
                     llvm::MutableArrayRef<Tensor> inputs, uint64_t seed);

} // namespace lowp::reference

#endif // LOWP_REFERENCE_SIGNATURE_H
