//===- WeightSource.cpp - The tensor that a matmul's kernel reads ---------===//

#include "lowp/Dialect/Plan/IR/WeightSource.h"

#include "lowp/Dialect/Plan/IR/CpuSchedule.h"

using namespace mlir;

namespace lowp::plan {

/// The kernels that pack a view repeat the arithmetic of each of its ops.
static constexpr size_t kMaxViewOps = 16;

static bool isStaticView(Operation *op) {
  auto hasElements = [](Type type) {
    return llvm::all_of(getTensorShape(type),
                        [](int64_t size) { return size > 0; });
  };
  return isa_and_present<SliceOp, ReshapeOp, TransposeOp>(op) &&
         op->getNumOperands() == 1 &&
         hasElements(op->getOperand(0).getType()) &&
         hasElements(op->getResult(0).getType());
}

std::optional<WeightView> findWeight(Value value) {
  SmallVector<Operation *> ops;
  while (ops.size() < kMaxViewOps && isStaticView(value.getDefiningOp()))
    value = ops.emplace_back(value.getDefiningOp())->getOperand(0);
  if (!isWeightArgument(value) && !isDerivedWeight(value))
    return std::nullopt;
  return WeightView{value, ops};
}

WeightSource WeightSource::ofX(MatmulOp op) {
  WeightSource source(op);
  source.value = op.getX();
  source.gather = nullptr;
  source.batch.assign(op.getXBatch());
  source.n.assign(op.getXM());
  source.k.assign(op.getXK());
  return source;
}

WeightSource::WeightSource(MatmulOp op, unsigned index)
    : value(op.getWeights()[index]), batch(op.getWBatch()), n(op.getWN()),
      k(op.getWK()) {
  auto picker = value.getDefiningOp<GatherOp>();
  if (!picker || op.getSecondW() || op.getGroups())
    return;
  QTensorType type = picker.getType();
  // Unpacked FP6 is first copied, which is cheaper after the gather.
  if (type.getCodeType().getIntOrFloatBitWidth() == 6 &&
      !(op.hasHalfX() && findWeight(picker.getInput())))
    return;
  auto first = static_cast<int64_t>(picker.getAxis());
  int64_t end = first + picker.getIndices().getType().getRank();
  for (int64_t axis : llvm::seq(first, end))
    if (!llvm::is_contained(batch, axis) &&
        !(llvm::is_contained(n, axis) && type.getDimSize(axis) == 1))
      return;

  for (SmallVector<int64_t> *axes : {&batch, &n, &k}) {
    llvm::erase_if(*axes,
                   [&](int64_t axis) { return axis >= first && axis < end; });
    for (int64_t &axis : *axes)
      if (axis >= end)
        axis -= end - first - 1;
  }
  batch.insert(batch.begin(), first);
  gather = picker;
  value = picker.getInput();
}

bool isPacked(MatmulOp op) {
  return (op.hasHalfX() || getCpuDot(op)) &&
         llvm::all_of(llvm::seq(op.getNumSums()), [&](unsigned index) {
           return findWeight(WeightSource(op, index).value).has_value();
         });
}

bool isFollowedGather(OpOperand &use) {
  auto matmul = dyn_cast<MatmulOp>(use.getOwner());
  return matmul && &use == &matmul.getWMutable() && WeightSource(matmul).gather;
}

bool isReadByMatmulOnly(OpOperand &use) {
  Operation *user = use.getOwner();
  if (isa<GatherOp>(user) && use.getOperandNumber() == 0)
    return llvm::any_of(user->getUses(), isFollowedGather) &&
           llvm::all_of(user->getUses(), [](OpOperand &next) {
             return (isFollowedGather(next) && isReadByMatmulOnly(next)) ||
                    isa<DimOp>(next.getOwner());
           });
  auto matmul = dyn_cast<MatmulOp>(user);
  return matmul && isPacked(matmul) && use.getOperandNumber() >= 1 &&
         use.getOperandNumber() <= matmul.getNumSums();
}

} // namespace lowp::plan
