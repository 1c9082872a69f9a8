//===- LowpToTile.cpp - Turns functions into host code and kernels --------===//

#include "Common/Blocks.h"
#include "Contract/Contract.h"
#include "Function/InPlace.h"
#include "Views/Views.h"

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

LogicalResult refuse(Location loc, const Twine &cause, const Twine &remedy) {
  InFlightDiagnostic error = emitError(loc)
                             << "cannot compile to a kernel: " << cause;
  error.attachNote() << remedy << ", or run it with --target ref";
  return error;
}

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
    return lowerGroup(op, lowering);
  for (auto lowerKind : {lowerWeight, lowerView, lowerQuantization})
    if (std::optional<LogicalResult> result = lowerKind(op, lowering))
      return *result;
  return llvm::TypeSwitch<Operation *, LogicalResult>(op)
      .Case([&](linalg::GenericOp op) { return lower(op, lowering); })
      .Case<AppendOp, AttentionOp, PrepareAttentionOp, GroupedEinsumOp,
            UpdateScaleOp, plan::ContractOp, plan::WidenOp, plan::DiagonalOp,
            plan::RequireEqualOp>([&](auto op) { return lower(op, lowering); })
      .Case(
          [&](plan::MatmulOp op) { return lowerScheduledMatmul(op, lowering); })
      .Default([&](Operation *op) {
        return isHostArithmetic(op) ? lowerHostArithmetic(op, lowering)
                                    : refuseOp(op);
      });
}

/// The locations of `op`, of the ops in it and of those that are fused to it.
static void collectSources(Operation *op, SetVector<Location> &sources) {
  op->walk<WalkOrder::PreOrder>([&](Operation *inner) {
    if (!inner->hasTrait<OpTrait::ConstantLike>())
      sources.insert(inner->getLoc());
  });
  for (Operation *user : op->getUsers())
    if (user->hasAttr(plan::kFusedAttrName))
      collectSources(user, sources);
}

Location locateOps(ArrayRef<Operation *> ops) {
  SetVector<Location> sources;
  for (Operation *op : ops)
    collectSources(op, sources);
  return FusedLoc::get(ops.front()->getContext(), sources.getArrayRef());
}

static std::string describeEpilogue(Operation *matmul) {
  SmallVector<StringRef> names;
  matmul->walk([&](Operation *op) {
    if (plan::isScalarArithmetic(op) && !isa<arith::ConstantOp>(op))
      names.push_back(op->getName().getStringRef());
  });
  return "epilogue: " + (names.empty() ? "none" : llvm::join(names, ", "));
}

/// Says what the kernels after `previous` do, all of which `op` launches.
static void explainKernels(Operation *op, FunctionLowering &lowering,
                           Block &kernels, Operation *previous) {
  SmallVector<std::string> lines = lowering.takeExplanation();
  mlir::Builder b(op->getContext());
  for (Operation &kernel : llvm::make_range(
           previous ? std::next(previous->getIterator()) : kernels.begin(),
           kernels.end())) {
    if (kernel.getLoc() == op->getLoc())
      kernel.setLoc(locateOps(op));
    SmallVector<Attribute> all;
    if (kernel.hasAttr(plan::kScheduleAttrName))
      all.push_back(b.getStringAttr(describeEpilogue(op)));
    if (auto own = kernel.getAttrOfType<ArrayAttr>(kExplainAttrName))
      llvm::append_range(all, own);
    for (const std::string &line : lines)
      all.push_back(b.getStringAttr(line));
    if (!all.empty())
      kernel.setAttr(kExplainAttrName, b.getArrayAttr(all));
  }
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
