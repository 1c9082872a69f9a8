//===- Parts.h - A qtensor's parts and their blocks -------------*- C++ -*-===//

#ifndef LOWP_LIB_REFERENCE_PARTS_H
#define LOWP_LIB_REFERENCE_PARTS_H

#include "lowp/Dialect/Lowp/IR/LowpDialect.h"
#include "lowp/Reference/Tensor.h"

namespace lowp::reference {

/// A plain tensor alone, or the parts of a qtensor.
using Parts = llvm::SmallVector<Tensor, 1>;

/// The shape of each operand, which for a qtensor is that of its codes.
llvm::SmallVector<llvm::ArrayRef<int64_t>>
getShapes(llvm::ArrayRef<Parts> operands);

/// A tensor of the same values, each rounded to `element`.
llvm::Expected<Tensor> convertTensor(const Tensor &source, mlir::Type element);

/// The number of blocks along each axis.
llvm::SmallVector<int64_t> countBlocks(llvm::ArrayRef<int64_t> shape,
                                       llvm::ArrayRef<int64_t> block);

/// The block that a coordinate lies in.
inline int64_t findBlock(int64_t coordinate, int64_t block) {
  return block == QTensorType::kWholeAxis ? 0 : coordinate / block;
}

/// The elements that share an element of a part: one for the codes, a block
/// for a scale, a slice for a global scale. Along each axis it is a size or
/// `kWholeAxis`, and the part's elements are these blocks in row-major order.
llvm::SmallVector<int64_t> getSharingBlock(QTensorType type, PartRole role);

/// The sizes of a part, for codes of this shape.
llvm::SmallVector<int64_t> getPartShape(QTensorType type, PartRole role,
                                        llvm::ArrayRef<int64_t> shape);

/// Whether this is a `tensor<i64>`. Only those may hold more than a double
/// does.
inline bool isSeedLike(const Tensor &tensor) {
  return tensor.getShape().empty() &&
         tensor.getElementType().isSignlessInteger(64);
}
inline uint64_t readSeed(const Tensor &tensor) {
  return *reinterpret_cast<const uint64_t *>(tensor.data());
}
inline void writeSeed(Tensor &tensor, uint64_t seed) {
  *reinterpret_cast<uint64_t *>(tensor.data()) = seed;
}

} // namespace lowp::reference

#endif // LOWP_LIB_REFERENCE_PARTS_H
