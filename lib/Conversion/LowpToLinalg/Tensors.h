//===- Tensors.h - Tensors defined element by element -----------*- C++ -*-===//

#ifndef LOWP_LIB_CONVERSION_LOWPTOLINALG_TENSORS_H
#define LOWP_LIB_CONVERSION_LOWPTOLINALG_TENSORS_H

#include "Scalar.h"

#include "lowp/Dialect/Lowp/IR/LowpDialect.h"

namespace lowp::to_linalg {

/// The sizes of a plain tensor.
Scalars sizesOf(Builder &b, mlir::Value tensor);

/// A tensor whose elements are undefined. `sizes` has one entry for each axis.
mlir::Value emptyTensor(Builder &b, mlir::Type type,
                        llvm::ArrayRef<Scalar> sizes);
mlir::Value filledTensor(mlir::Type type, llvm::ArrayRef<Scalar> sizes,
                         Scalar element);

/// `tensor` with other elements.
mlir::RankedTensorType withElements(mlir::Type tensor, mlir::Type element);

/// A tensor type none of whose sizes is static.
mlir::RankedTensorType dynamicType(size_t rank, mlir::Type element);

Scalar elementAt(Builder &b, mlir::Value tensor,
                 llvm::ArrayRef<Scalar> indices);

/// Inside a `linalg.generic`: its first `count` loop indices.
Scalars loopIndices(Builder &b, int64_t count);

Scalar rowMajorPosition(Builder &b, llvm::ArrayRef<Scalar> indices,
                        llvm::ArrayRef<Scalar> sizes);

/// Takes an element of each input and output, and gives those of the outputs.
using ElementFunction = llvm::function_ref<Scalars(llvm::ArrayRef<Scalar>)>;

/// A `linalg.generic` that reduces the loops which its last map leaves out.
mlir::ValueRange buildGeneric(Builder &b, mlir::ValueRange inputs,
                              mlir::ValueRange outputs,
                              llvm::ArrayRef<mlir::AffineMap> maps,
                              ElementFunction body);

/// New tensors of one shape, from the corresponding elements of `inputs`. An
/// input may also be a scalar.
mlir::ValueRange tabulate(Builder &b, mlir::TypeRange types,
                          llvm::ArrayRef<Scalar> sizes, mlir::ValueRange inputs,
                          ElementFunction body);

/// Stops the program unless `condition` holds. The message gets the location.
void require(Scalar condition, const llvm::Twine &message);

/// The parts of a qtensor. Those that it lacks are null.
struct Parts {
  explicit Parts(QTensorType type) : type(type) {}
  Parts(QTensorType type, mlir::ValueRange values);
  static Parts of(Builder &b, mlir::Value qtensor);

  mlir::Value &operator[](PartRole role);
  mlir::Value assemble(Builder &b);

  /// The sizes that a part has when the codes have `sizes`.
  Scalars partSizes(PartRole role, llvm::ArrayRef<Scalar> sizes) const;
  /// The index in a part that serves the code at `indices`.
  Scalars partIndices(PartRole role, llvm::ArrayRef<Scalar> indices) const;
  /// That element of the part, as an f32. Null without the part.
  Scalar read(Builder &b, PartRole role, llvm::ArrayRef<Scalar> indices);
  /// Checks at run time that each part which is present fits `sizes`.
  void requireSizes(Builder &b, llvm::ArrayRef<Scalar> sizes);

  QTensorType type;

private:
  std::array<mlir::Value, llvm::to_underlying(PartRole::Global) + 1> values;
};

/// The codes of a qtensor, or a plain tensor as it is.
mlir::Value codesOrTensor(Builder &b, mlir::Value value);

} // namespace lowp::to_linalg

#endif // LOWP_LIB_CONVERSION_LOWPTOLINALG_TENSORS_H
