//===- Decompose.cpp - Passes qtensors as their parts ---------------------===//
//
// Upstream's 1:N conversion keeps an argument's attributes on its first part
// only, and has no patterns for some of the ops below. Since each of them only
// forwards its operands, one rewrite serves them all.
//
//===----------------------------------------------------------------------===//

#include "Steps.h"

#include "lowp/Conversion/LowpToLinalg.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlowOps.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/SCF/IR/SCF.h"

using namespace mlir;

namespace lowp::to_linalg {

static SmallVector<Type> splitTypes(TypeRange types) {
  SmallVector<Type> split;
  for (Type type : types)
    if (auto quantized = dyn_cast<QTensorType>(type))
      llvm::append_range(split, quantized.getPartTypes());
    else
      split.push_back(type);
  return split;
}

static SmallVector<Value> splitValues(Builder &b, ValueRange values) {
  SmallVector<Value> split;
  for (Value value : values)
    if (isa<QTensorType>(value.getType()))
      llvm::append_range(split, DisassembleOp::create(b, value).getParts());
    else
      split.push_back(value);
  return split;
}

/// Replaces the uses of `whole` with the values that `splitTypes` gave it.
static void joinValues(Builder &b, ValueRange whole, ValueRange split) {
  for (Value value : whole) {
    size_t count = splitTypes(value.getType()).size();
    Value joined = split.front();
    if (isa<QTensorType>(value.getType()))
      joined = AssembleOp::create(b, value.getLoc(), value.getType(),
                                  split.take_front(count));
    value.replaceAllUsesWith(joined);
    split = split.drop_front(count);
  }
}

/// Gives each part the attributes of its argument or result.
template <typename Op>
static void repeatAttributes(Op op, TypeRange arguments, TypeRange results) {
  auto repeat = [&](ArrayAttr attributes, TypeRange types) {
    SmallVector<Attribute> repeated;
    for (auto [attribute, type] : llvm::zip(attributes, types))
      repeated.append(splitTypes(type).size(), attribute);
    return ArrayAttr::get(op.getContext(), repeated);
  };
  if (ArrayAttr attributes = op.getArgAttrsAttr())
    op.setArgAttrsAttr(repeat(attributes, arguments));
  if (ArrayAttr attributes = op.getResAttrsAttr())
    op.setResAttrsAttr(repeat(attributes, results));
}

/// Ties each part of an argument to that part of its result. `old` had `ties`.
static void tieParts(func::FuncOp function, FunctionType old,
                     ArrayRef<std::optional<unsigned>> ties) {
  for (auto [index, tie] : llvm::enumerate(ties)) {
    if (!tie)
      continue;
    size_t from = splitTypes(old.getInputs().take_front(index)).size();
    size_t to = splitTypes(old.getResults().take_front(*tie)).size();
    for (size_t part : llvm::seq(splitTypes(old.getInput(index)).size()))
      function.setArgAttr(from + part, LowpDialect::kInPlaceAttrName,
                          mlir::Builder(function).getI64IntegerAttr(
                              static_cast<int64_t>(to + part)));
  }
}

static bool anyIsQTensor(TypeRange types) {
  return llvm::any_of(types, llvm::IsaPred<QTensorType>);
}

static void splitArguments(Block &block) {
  if (!anyIsQTensor(block.getArgumentTypes()))
    return;
  SmallVector<Value> whole(block.getArguments()), split;
  for (Value argument : whole)
    for (Type type : splitTypes(argument.getType()))
      split.push_back(block.addArgument(type, argument.getLoc()));
  auto b = Builder::atBlockBegin(whole.front().getLoc(), &block);
  joinValues(b, whole, split);
  block.eraseArguments(0, whole.size());
}

static void splitOperands(Builder &b, Operation *op) {
  auto branch = dyn_cast<BranchOpInterface>(op);
  if (!branch)
    return op->setOperands(splitValues(b, op->getOperands()));
  for (unsigned index = 0; index < op->getNumSuccessors(); ++index) {
    SuccessorOperands operands = branch.getSuccessorOperands(index);
    operands.getMutableForwardedOperands().assign(
        splitValues(b, operands.getForwardedOperands()));
  }
}

static void splitResults(Builder &b, Operation *op) {
  if (!anyIsQTensor(op->getResultTypes()))
    return;
  Operation *split = b.insert(Operation::create(
      op->getLoc(), op->getName(), splitTypes(op->getResultTypes()),
      op->getOperands(), op->getDiscardableAttrDictionary(),
      op->getPropertiesStorage(), op->getSuccessors(), op->getNumRegions()));
  for (auto [to, from] : llvm::zip_equal(split->getRegions(), op->getRegions()))
    to.takeBody(from);
  joinValues(b, op->getResults(), split->getResults());
  op->erase();
}

static void splitSelect(Builder &b, arith::SelectOp op) {
  SmallVector<Value> parts;
  SmallVector<Value> ifTrue = splitValues(b, op.getTrueValue());
  SmallVector<Value> ifFalse = splitValues(b, op.getFalseValue());
  for (auto [first, second] : llvm::zip_equal(ifTrue, ifFalse))
    parts.push_back(
        arith::SelectOp::create(b, op.getCondition(), first, second));
  joinValues(b, op->getResults(), parts);
  op.erase();
}

static void splitOp(Operation *op) {
  Builder b(op->getLoc(), op);
  if (auto select = dyn_cast<arith::SelectOp>(op))
    return splitSelect(b, select);
  if (auto call = dyn_cast<func::CallOp>(op))
    repeatAttributes(call, call.getOperandTypes(), call.getResultTypes());
  if (auto function = dyn_cast<func::FuncOp>(op)) {
    FunctionType type = function.getFunctionType();
    SmallVector<std::optional<unsigned>> ties = llvm::map_to_vector(
        llvm::seq(type.getNumInputs()),
        [&](unsigned index) { return getInPlaceResult(function, index); });
    repeatAttributes(function, type.getInputs(), type.getResults());
    function.setFunctionType(b.getFunctionType(splitTypes(type.getInputs()),
                                               splitTypes(type.getResults())));
    tieParts(function, type, ties);
  }
  for (Region &region : op->getRegions())
    for (Block &block : region)
      splitArguments(block);
  splitOperands(b, op);
  splitResults(b, op);
}

static SmallVector<Type> typesAtBoundary(Operation *op) {
  SmallVector<Type> types(op->getOperandTypes());
  llvm::append_range(types, op->getResultTypes());
  for (Region &region : op->getRegions())
    for (Block &block : region)
      llvm::append_range(types, block.getArgumentTypes());
  if (auto function = dyn_cast<FunctionOpInterface>(op)) {
    llvm::append_range(types, function.getArgumentTypes());
    llvm::append_range(types, function.getResultTypes());
  }
  return types;
}

/// Whether a qtensor is inside `type`, as in a tuple or a function type.
static bool wrapsQTensor(Type type) {
  return !isa<QTensorType>(type) &&
         type.walk([](QTensorType) { return WalkResult::interrupt(); })
             .wasInterrupted();
}

static bool onlyForwards(Operation *op) {
  return isa<arith::SelectOp, cf::BranchOp, cf::CondBranchOp, cf::SwitchOp,
             func::CallOp, func::FuncOp, func::ReturnOp, scf::ConditionOp,
             scf::ExecuteRegionOp, scf::ForOp, scf::IfOp, scf::IndexSwitchOp,
             scf::WhileOp, scf::YieldOp>(op);
}

LogicalResult decompose(ModuleOp module) {
  SmallVector<Operation *> carriers;
  WalkResult result = module.walk([&](Operation *op) {
    SmallVector<Type> types = typesAtBoundary(op);
    bool isWrapped = llvm::any_of(types, wrapsQTensor);
    if (isa_and_present<LowpDialect>(op->getDialect()) ||
        (!isWrapped && !anyIsQTensor(types)))
      return WalkResult::advance();
    if (isWrapped || !onlyForwards(op)) {
      op->emitOpError("holds a qtensor that cannot be split into its parts")
              .attachNote()
          << "pass it the results of lowp.disassemble instead";
      return WalkResult::interrupt();
    }
    carriers.push_back(op);
    return WalkResult::advance();
  });
  if (result.wasInterrupted())
    return failure();
  llvm::for_each(carriers, splitOp);
  return success();
}

void cancelAssembles(ModuleOp module) {
  module.walk([](DisassembleOp op) {
    if (auto source = op.getInput().getDefiningOp<AssembleOp>()) {
      op.replaceAllUsesWith(source.getParts());
      op.erase();
    }
  });
  module.walk([](AssembleOp op) {
    if (op.use_empty())
      op.erase();
  });
}

namespace {
struct Decompose : PassWrapper<Decompose, OperationPass<ModuleOp>> {
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(Decompose)

  StringRef getArgument() const override { return "lowp-decompose"; }
  StringRef getDescription() const override {
    return "Passes qtensors as their parts, across functions and control flow";
  }
  void getDependentDialects(DialectRegistry &registry) const override {
    registry.insert<LowpDialect>();
  }

  void runOnOperation() override {
    if (failed(decompose(getOperation())))
      return signalPassFailure();
    cancelAssembles(getOperation());
  }
};
} // namespace

} // namespace lowp::to_linalg

std::unique_ptr<Pass> lowp::createDecomposePass() {
  return std::make_unique<to_linalg::Decompose>();
}
