//===- LowpToLinalg.cpp - Leaves only upstream dialects -------------------===//

#include "lowp/Conversion/LowpToLinalg.h"

#include "Ops/Ops.h"
#include "Steps.h"

#include "lowp/Dialect/Lowp/Transforms/ExpandMoe.h"
#include "mlir/Dialect/Bufferization/IR/Bufferization.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlow.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/Iterators.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;

namespace lowp::to_linalg {

static bool isElementwiseOnTensors(Operation *op) {
  return (OpTrait::hasElementwiseMappableTraits(op) ||
          isa<tensor::BitcastOp>(op)) &&
         op->getNumResults() > 0 &&
         llvm::all_of(op->getResultTypes(), llvm::IsaPred<RankedTensorType>) &&
         llvm::none_of(op->getOperandTypes(),
                       llvm::IsaPred<UnrankedTensorType>) &&
         // A scalar condition picks one of two tensors, whose sizes may differ.
         isa<TensorType>(op->getOperand(0).getType());
}

/// Unlike upstream's conversion, this never makes an operand the destination,
/// so bufferization does not write to the caller's inputs.
static ValueRange lowerElementwise(Builder &b, Operation *op) {
  Scalars sizes = sizesOf(b, op->getOperand(0));
  for (Value operand : op->getOperands().drop_front())
    if (isa<TensorType>(operand.getType()))
      for (auto [size, expected] : llvm::zip_equal(sizesOf(b, operand), sizes))
        require(size.equals(expected), "the operands of '" +
                                           op->getName().getStringRef() +
                                           "' differ in size");
  auto applyToElements = [&](ArrayRef<Scalar> elements) {
    if (auto bitcast = dyn_cast<tensor::BitcastOp>(op))
      return Scalars{elements[0].bitcast(bitcast.getType().getElementType())};
    Operation *scalar = b.insert(op->clone());
    scalar->setOperands(
        llvm::to_vector_of<Value>(elements.take_front(op->getNumOperands())));
    return llvm::map_to_vector<4>(scalar->getResults(), [&](Value result) {
      result.setType(getElementTypeOrSelf(result));
      return Scalar(b, result);
    });
  };
  return tabulate(b, op->getResultTypes(), sizes, op->getOperands(),
                  applyToElements);
}

static void lowerOp(Operation *op) {
  Builder b(op->getLoc(), op);
  SmallVector<Value> results;
  llvm::TypeSwitch<Operation *>(op)
      .Case<QuantizeOp, DequantizeOp, EinsumOp, GroupedEinsumOp, DimOp, SliceOp,
            ReshapeOp, TransposeOp, ConcatOp, GatherOp, AppendOp>(
          [&](auto op) { results.push_back(lower(b, op)); })
      .Case<AttentionOp, PrepareAttentionOp, UpdateScaleOp>(
          [&](auto op) { results = lower(b, op); })
      .Case([&](AssembleOp op) {
        Parts(op.getType(), op.getParts())
            .requireSizes(b, sizesOf(b, op.getParts().front()));
      })
      .Default([&](Operation *op) {
        if (isElementwiseOnTensors(op))
          results = lowerElementwise(b, op);
      });
  if (results.empty())
    return;
  op->replaceAllUsesWith(results);
  op->erase();
}

/// A weight is the same on every call, so bufferization must not write to it.
/// It finds for itself what can be updated in place.
static void translateWeights(func::FuncOp function) {
  function->removeAttr(LowpDialect::kDerivedWeightsAttrName);
  for (unsigned index = 0; index < function.getNumArguments(); ++index) {
    function.removeArgAttr(index, LowpDialect::kInPlaceAttrName);
    if (function.removeArgAttr(index, LowpDialect::kWeightAttrName) &&
        !function.isExternal())
      function.setArgAttr(
          index, bufferization::BufferizationDialect::kWritableAttrName,
          BoolAttr::get(function.getContext(), false));
  }
}

static LogicalResult refuseInternalDialects(ModuleOp module) {
  WalkResult result = module.walk([](Operation *op) {
    if (!op->getName().getDialectNamespace().starts_with("lowp_"))
      return WalkResult::advance();
    op->emitOpError("belongs to the GPU pipeline and has no linalg form")
            .attachNote()
        << "run --lowp-to-linalg on the program as it was written";
    return WalkResult::interrupt();
  });
  return failure(result.wasInterrupted());
}

LogicalResult lowerModule(ModuleOp module) {
  if (failed(refuseInternalDialects(module)) || failed(decompose(module)))
    return failure();
  expandMoe(module);
  module.walk(lowerOp);
  cancelAssembles(module);
  module.walk(translateWeights);
  if (failed(storeAsBytes(module)))
    return failure();
  module.walk<WalkOrder::PostOrder, ReverseIterator>([&](Operation *op) {
    if (op != module && isOpTriviallyDead(op))
      op->erase();
  });
  return success();
}

namespace {
struct LowpToLinalg : PassWrapper<LowpToLinalg, OperationPass<ModuleOp>> {
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(LowpToLinalg)

  StringRef getArgument() const override { return "lowp-to-linalg"; }
  StringRef getDescription() const override {
    return "Leaves only upstream dialects, with narrow elements held in bytes";
  }
  void getDependentDialects(DialectRegistry &registry) const override {
    registry.insert<LowpDialect, arith::ArithDialect, cf::ControlFlowDialect,
                    linalg::LinalgDialect, math::MathDialect,
                    tensor::TensorDialect>();
  }

  void runOnOperation() override {
    if (failed(lowerModule(getOperation())))
      signalPassFailure();
  }
};
} // namespace

} // namespace lowp::to_linalg

std::unique_ptr<Pass> lowp::createLowpToLinalgPass() {
  return std::make_unique<to_linalg::LowpToLinalg>();
}
