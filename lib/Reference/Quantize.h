//===- Quantize.h - Bit-exact quantize and dequantize -----------*- C++ -*-===//

#ifndef LOWP_LIB_REFERENCE_QUANTIZE_H
#define LOWP_LIB_REFERENCE_QUANTIZE_H

#include "lowp/Dialect/Lowp/IR/LowpDialect.h"
#include "lowp/Reference/Tensor.h"

namespace lowp::reference {

/// A plain tensor alone, or the parts of a qtensor.
using Parts = llvm::SmallVector<Tensor, 1>;

/// The number of blocks along each axis.
llvm::SmallVector<int64_t> countBlocks(llvm::ArrayRef<int64_t> shape,
                                       llvm::ArrayRef<int64_t> block);

/// The block that a coordinate lies in.
inline int64_t findBlock(int64_t coordinate, int64_t block) {
  return block == QTensorType::kWholeAxis ? 0 : coordinate / block;
}

/// `given` is the scale and any zero or offset, or is empty if there is a rule.
llvm::Expected<Parts> quantize(const Tensor &input, QTensorType type,
                               std::optional<Rule> rule,
                               llvm::ArrayRef<Tensor> given);

llvm::Expected<Tensor> dequantize(llvm::ArrayRef<Tensor> parts,
                                  QTensorType type, mlir::Type resultType);

} // namespace lowp::reference

#endif // LOWP_LIB_REFERENCE_QUANTIZE_H
