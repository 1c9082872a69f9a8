//===- DeviceScalars.cpp - Scalars that only the device has ---------------===//

#include "Legalize.h"

#include "mlir/Dialect/Linalg/Transforms/Transforms.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/Transforms/RegionUtils.h"

using namespace mlir;

namespace lowp::raising {

static void gatherSlice(tensor::ExtractSliceOp op) {
  Builder b(op.getLoc(), op);
  replaceByGather(b, op, [&](Builder &inner, ArrayRef<Value> indices) -> Value {
    SmallVector<Value> at;
    for (auto [axis, offset, step] :
         llvm::enumerate(op.getMixedOffsets(), op.getMixedStrides())) {
      at.push_back(asIndex(inner, offset));
      if (!op.getDroppedDims()[axis])
        at.back() = inner.createOrFold<arith::AddIOp>(
            inner.createOrFold<arith::MulIOp>(indices.consume_front(),
                                              asIndex(inner, step)),
            at.back());
    }
    return tensor::ExtractOp::create(inner, op.getSource(), at);
  });
}

void sinkDeviceScalars(func::FuncOp function) {
  DenseSet<Operation *> onDevice;
  auto isOnDevice = [&](Value value) {
    return onDevice.contains(value.getDefiningOp());
  };
  for (Operation &op : llvm::make_early_inc_range(function.getOps())) {
    bool readsOne = llvm::any_of(op.getOperands(), isOnDevice);
    if (isa<tensor::ExtractOp>(op) ||
        (readsOne && op.hasTrait<OpTrait::Elementwise>() &&
         llvm::none_of(op.getResultTypes(), llvm::IsaPred<ShapedType>)))
      onDevice.insert(&op);
    Builder b(op.getLoc(), &op);
    if (auto slice = dyn_cast<tensor::ExtractSliceOp>(op);
        slice && readsOne && llvm::none_of(slice.getSizes(), isOnDevice))
      gatherSlice(slice);
    if (auto splat = dyn_cast<tensor::SplatOp>(op);
        splat && isOnDevice(splat.getInput()))
      replaceByGather(b, splat, [&](Builder &, ArrayRef<Value>) {
        return splat.getInput();
      });
  }
  if (onDevice.empty())
    return;
  for (linalg::LinalgOp op :
       llvm::to_vector(function.getOps<linalg::LinalgOp>())) {
    if (llvm::any_of(op->getOperands(), isOnDevice)) {
      IRRewriter rewriter(op);
      if (auto generic = linalg::generalizeNamedOp(rewriter, op);
          succeeded(generic))
        op = *generic;
    }
    auto b = Builder::atBlockBegin(op.getLoc(), op.getBlock());
    IRMapping copies;
    auto sink = [&](Value value) {
      return copySlice(b, value, copies, [&](Operation *from) {
        return onDevice.contains(from);
      });
    };
    SetVector<Value> captured;
    getUsedValuesDefinedAbove(op->getRegions(), captured);
    for (Value value : llvm::make_filter_range(captured, isOnDevice))
      replaceAllUsesInRegionWith(value, sink(value), op->getRegion(0));
    for (OpOperand *input : op.getDpsInputOperands())
      if (isOnDevice(input->get())) {
        op.getMatchingBlockArgument(input).replaceAllUsesWith(
            sink(input->get()));
        Builder outside(op.getLoc(), op);
        input->set(buildNumber(outside, input->get().getType(), 0));
      }
  }
}

} // namespace lowp::raising
