//===- Parts.cpp - A qtensor's parts and their blocks ---------------------===//

#include "Parts.h"
#include "llvm/Support/MathExtras.h"

using namespace mlir;
using namespace lowp;
using namespace lowp::reference;

SmallVector<ArrayRef<int64_t>> reference::getShapes(ArrayRef<Parts> operands) {
  return llvm::map_to_vector(
      operands, [](const Parts &parts) { return parts.front().getShape(); });
}

llvm::Expected<Tensor> reference::convertTensor(const Tensor &source,
                                                Type element) {
  llvm::Expected<Tensor> result = Tensor::create(element, source.getShape());
  for (int64_t index = 0; result && index < source.size(); ++index)
    result->set(index, source.get(index));
  return result;
}

SmallVector<int64_t> reference::countBlocks(ArrayRef<int64_t> shape,
                                            ArrayRef<int64_t> block) {
  SmallVector<int64_t> counts;
  for (auto [size, extent] : llvm::zip_equal(shape, block))
    counts.push_back(extent == QTensorType::kWholeAxis
                         ? 1
                         : llvm::divideCeilSigned(size, extent));
  return counts;
}

SmallVector<int64_t> reference::getSharingBlock(QTensorType type,
                                                PartRole role) {
  if (role == PartRole::Codes)
    return SmallVector<int64_t>(type.getRank(), 1);
  if (role != PartRole::Global)
    return llvm::to_vector(type.getBlock());
  SmallVector<int64_t> block(type.getRank(), QTensorType::kWholeAxis);
  for (int64_t axis : type.getGlobalAxes())
    block[axis] = 1;
  return block;
}

SmallVector<int64_t> reference::getPartShape(QTensorType type, PartRole role,
                                             ArrayRef<int64_t> shape) {
  if (role != PartRole::Global)
    return countBlocks(shape, getSharingBlock(type, role));
  SmallVector<int64_t> sizes;
  for (int64_t axis : type.getGlobalAxes())
    sizes.push_back(shape[axis]);
  return sizes;
}
