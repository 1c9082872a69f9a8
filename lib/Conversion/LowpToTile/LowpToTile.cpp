//===- LowpToTile.cpp - Turns functions into host code and kernels --------===//

#include "Common/Diagnostics.h"
#include "Function/Explain.h"
#include "Function/InPlace.h"
#include "Generic/Generic.h"
#include "Ops.h"

#include "lowp/Conversion/LowpToTile/Passes.h"
#include "lowp/Dialect/Plan/IR/ProducerGroup.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "mlir/IR/Iterators.h"
#include "llvm/ADT/TypeSwitch.h"

namespace lowp {
#define GEN_PASS_DEF_LOWPTOTILEPASS
#include "lowp/Conversion/LowpToTile/Passes.h.inc"
} // namespace lowp

using namespace mlir;

namespace lowp {

static LogicalResult checkTensorType(Location loc, Type type) {
  auto tensor = dyn_cast<RankedTensorType>(type);
  if (!isa<QTensorType>(type) && (!tensor || tensor.getEncoding()))
    return refuse(loc,
                  llvm::formatv("{0} is not a qtensor or a plain tensor of "
                                "known rank",
                                type),
                  "use one of those, such as tensor<f32> for a scalar");
  if (tensor && !isKernelScalar(tensor.getElementType()))
    return refuse(loc,
                  llvm::formatv("no kernel reads {0}", tensor.getElementType()),
                  "use f16, bf16, f32 or a common integer type");
  ArrayRef<int64_t> shape = getTensorShape(type);
  if (std::ssize(shape) > kMaxRank ||
      llvm::any_of(shape, [](int64_t size) { return size > INT32_MAX; }))
    return refuse(
        loc,
        llvm::formatv("{0} has more than {1} axes, or an axis of 2^31 "
                      "elements or more",
                      type, kMaxRank),
        "reshape it");
  return success();
}

static LogicalResult lowerScheduledMatmul(plan::MatmulOp op,
                                          FunctionLowering &lowering) {
  if (failed(checkBody(op.getEpilogue())) || failed(lowerMatmul(op, lowering)))
    return failure();
  requireEpilogueSizes(op, lowering);
  return success();
}

static LogicalResult refuseOp(Operation *op) {
  StringRef remedy = "compute it outside this function";
  if (isa<func::CallOp>(op))
    remedy = "run --lowp-inline-calls first";
  else if (isa<tensor::ExtractOp>(op))
    remedy = "keep the element in a tensor and use linalg.broadcast";
  else if (isa<EinsumOp>(op))
    remedy = "run --lowp-einsum-to-matmul first";
  else if (isa<linalg::LinalgOp>(op) ||
           (OpTrait::hasElementwiseMappableTraits(op) &&
            llvm::any_of(op->getResultTypes(), llvm::IsaPred<TensorType>)))
    remedy = "run --lowp-fuse first";
  return refuse(op->getLoc(),
                "'" + op->getName().getStringRef() + "' has no kernel", remedy);
}

static LogicalResult lowerAnyOp(Operation *op, FunctionLowering &lowering) {
  for (tile::Builder *b :
       {&lowering.run(), &lowering.prepare(), &lowering.unprepare()})
    b->setLoc(op->getLoc());
  if (op->hasAttr(plan::kFusedAttrName)) {
    if (llvm::all_of(op->getResults(),
                     [&](Value result) { return lowering.isDefined(result); }))
      return success();
    return op->emitOpError()
           << "has '" << plan::kFusedAttrName
           << "', but no matmul computes it; remove that attribute";
  }
  if (op->hasAttr(plan::kGroupAttrName))
    return lowerProducerGroup(op, lowering);
  if (std::optional<LogicalResult> result = lowerWeight(op, lowering))
    return *result;
  return llvm::TypeSwitch<Operation *, LogicalResult>(op)
      .Case<arith::ConstantOp, cf::AssertOp, tensor::BitcastOp, tensor::CastOp,
            tensor::CollapseShapeOp, tensor::ConcatOp, tensor::DimOp,
            tensor::EmptyOp, tensor::ExpandShapeOp, tensor::ExtractSliceOp,
            AppendOp, AssembleOp, AttentionOp, ConcatOp, DimOp, DisassembleOp,
            GatherOp, GroupedEinsumOp, PrepareAttentionOp, QuantizeOp,
            ReshapeOp, SliceOp, TransposeOp, UpdateScaleOp, plan::ContractOp,
            plan::DiagonalOp, plan::RequireEqualOp, plan::WidenOp>(
          [&](auto op) { return lower(op, lowering); })
      .Case([&](linalg::GenericOp op) {
        std::optional<LogicalResult> result = lowerRearrangement(op, lowering);
        return result ? *result : lower(op, lowering);
      })
      .Case([&](DequantizeOp op) {
        std::optional<LogicalResult> result = lowerGathered(op, lowering);
        return result ? *result : lower(op, lowering);
      })
      .Case(
          [&](plan::MatmulOp op) { return lowerScheduledMatmul(op, lowering); })
      .Default([&](Operation *op) {
        return isHostArithmetic(op) ? lowerHostArithmetic(op, lowering)
                                    : refuseOp(op);
      });
}

/// Users come after what they use, so one walk from the end finds all dead ops.
static void eraseDeadOps(Operation *root) {
  root->walk<WalkOrder::PostOrder, ReverseIterator>([&](Operation *op) {
    if (op != root && isOpTriviallyDead(op))
      op->erase();
  });
}

static LogicalResult lowerFunction(func::FuncOp function,
                                   const TargetInfo &target,
                                   SymbolTable &kernels) {
  if (!function.getBody().hasOneBlock() ||
      !isa<func::ReturnOp>(function.front().back()))
    return refuse(function.getLoc(), "the function has branches",
                  "write it as one block");
  for (BlockArgument argument : function.getArguments())
    if (failed(checkTensorType(argument.getLoc(), argument.getType())))
      return failure();
  for (Type type : function.getResultTypes())
    if (failed(checkTensorType(function.getLoc(), type)))
      return failure();

  // A dead matmul must not make its weight count as prepared.
  eraseDeadOps(function);
  for (Operation &op : function.front())
    for (Type type : op.getResultTypes())
      if (!type.isIndex() && !isKernelScalar(type) &&
          failed(checkTensorType(op.getLoc(), type)))
        return failure();

  if (failed(checkInPlace(function)))
    return failure();

  FunctionLowering lowering(function, target, kernels);
  Block &launched = kernels.getOp()->getRegion(0).front();
  for (Operation &op : function.front().without_terminator()) {
    Operation *previous = launched.empty() ? nullptr : &launched.back();
    if (failed(lowerAnyOp(&op, lowering)))
      return failure();
    explainKernels(&op, lowering, launched, previous);
  }
  lowering.finish();
  return success();
}

namespace {
struct LowpToTile : impl::LowpToTilePassBase<LowpToTile> {
  using Base::Base;

  void runOnOperation() override {
    if (failed(lowerModule(getOperation())))
      signalPassFailure();
  }

  LogicalResult lowerModule(ModuleOp module) {
    const TargetInfo *info = lookupTarget(target);
    if (!info)
      return emitError(module.getLoc()) << explainUnknownTarget(target);
    for (Operation &op : *module.getBody())
      if (!isa<func::FuncOp>(op))
        return emitError(op.getLoc())
               << "cannot compile a module that holds '" << op.getName()
               << "'; keep only func.func ops at its top level";
    auto functions = llvm::to_vector(module.getOps<func::FuncOp>());
    if (llvm::none_of(functions, [](func::FuncOp op) { return op.isPublic(); }))
      return emitError(module.getLoc())
             << "the module has no public function to compile";

    // The kernels join the module last, since a function may have their name.
    OwningOpRef<ModuleOp> kernels =
        ModuleOp::create(module.getLoc(), host::kKernelsModuleName);
    SymbolTable symbols(*kernels);
    for (func::FuncOp function : functions)
      if (function.isPublic() &&
          failed(lowerFunction(function, *info, symbols)))
        return failure();
    for (func::FuncOp function : functions)
      function.erase();
    for (auto entry : module.getOps<host::EntryOp>())
      eraseDeadOps(entry);
    for (auto kernel : kernels->getOps<func::FuncOp>())
      eraseDeadOps(kernel);
    module.push_back(kernels.release());
    module->setAttr(host::kTargetAttrName,
                    StringAttr::get(&getContext(), info->name));
    return success();
  }
};
} // namespace

} // namespace lowp
