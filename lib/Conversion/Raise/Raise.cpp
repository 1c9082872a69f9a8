//===- Raise.cpp - From what front ends emit to lowp's ops ----------------===//

#include "Steps.h"

#include "lowp/Dialect/Lowp/Transforms/InlineCalls.h"
#include "mlir/Conversion/TosaToArith/TosaToArith.h"
#include "mlir/Conversion/TosaToLinalg/TosaToLinalg.h"
#include "mlir/Conversion/TosaToTensor/TosaToTensor.h"
#include "mlir/Dialect/Affine/IR/AffineOps.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlow.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Pass/PassManager.h"

using namespace mlir;

namespace lowp::raising {

static LogicalResult markWeights(func::FuncOp function, StringRef range) {
  auto [first, last] = range.split('-');
  unsigned begin = 0, end = 0, count = function.getNumArguments();
  bool isOpen = range.ends_with("-") && last.empty();
  if (first.getAsInteger(10, begin) ||
      (!isOpen && (last.empty() ? first : last).getAsInteger(10, end)) ||
      (!isOpen && end < begin))
    return emitError(function.getLoc())
           << "'" << range
           << "' names no arguments; give weights as positions or ranges, such "
              "as 1,3-5,8-";
  if (std::max(begin, end) >= count)
    return emitError(function.getLoc())
           << "the weights '" << range << "' reach past the " << count
           << " arguments of @" << function.getName() << ", which count from 0";
  for (unsigned index : llvm::seq(begin, isOpen ? count : end + 1))
    function.setArgAttr(index, LowpDialect::kWeightAttrName,
                        UnitAttr::get(function.getContext()));
  return success();
}

static LogicalResult raiseFunction(func::FuncOp function,
                                   const RaiseOptions &options) {
  for (StringRef range : options.weights)
    if (function.isPublic() && failed(markWeights(function, range)))
      return failure();
  if (failed(expandUpstreamOps(function)))
    return failure();
  simplifySizes(function);
  cleanUp(function);
  raiseQuantizes(function);
  cleanUp(function);
  raiseContractions(function, /*onlyExact=*/false);
  cleanUp(function);
  raiseAttentions(function, options);
  cleanUp(function);
  raiseOperands(function, options);
  cleanUp(function);
  tidyResults(function);
  function->setAttr(LowpDialect::kDerivedWeightsAttrName,
                    UnitAttr::get(function.getContext()));
  return success();
}

/// A pattern may span a call. Private functions that are left unused go.
static LogicalResult inlineAllCalls(ModuleOp module) {
  SymbolTable symbols(module);
  auto functions = llvm::to_vector(module.getOps<func::FuncOp>());
  if (llvm::none_of(functions,
                    [](func::FuncOp function) { return function.isPublic(); }))
    return success();
  for (func::FuncOp function : functions)
    if (function.isPublic() &&
        failed(inlineCalls(function, symbols, /*keepOpaque=*/true)))
      return failure();
  SetVector<Operation *> used;
  for (Operation &op : module.getOps())
    if (auto function = dyn_cast<func::FuncOp>(op);
        !function || function.isPublic())
      used.insert(&op);
  for (size_t next = 0; next < used.size(); ++next)
    used[next]->walk([&](Operation *op) {
      op->getAttrDictionary().walk([&](FlatSymbolRefAttr name) {
        if (Operation *callee = symbols.lookup(name.getAttr()))
          used.insert(callee);
      });
    });
  for (func::FuncOp function : functions)
    if (!used.contains(function))
      function.erase();
  return success();
}

static OpPassManager buildTosaPipeline() {
  OpPassManager pm(ModuleOp::getOperationName());
  OpPassManager &function = pm.nest<func::FuncOp>();
  function.addPass(tosa::createTosaToLinalgNamed());
  function.addPass(tosa::createTosaToLinalg());
  function.addPass(createTosaToArithPass({.includeApplyRescale = true}));
  function.addPass(createTosaToTensorPass());
  return pm;
}

namespace {
struct Raise : PassWrapper<Raise, OperationPass<ModuleOp>> {
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(Raise)

  explicit Raise(const RaiseOptions &options) {
    weights = options.weights;
    dropRoundings = options.dropRoundings;
  }
  Raise(const Raise &other) : PassWrapper(other) {}

  StringRef getArgument() const override { return "lowp-raise"; }
  StringRef getDescription() const override {
    return "Finds the quantized contractions and the attentions in a front "
           "end's output";
  }
  void getDependentDialects(DialectRegistry &registry) const override {
    registry.insert<LowpDialect, affine::AffineDialect, cf::ControlFlowDialect,
                    linalg::LinalgDialect, math::MathDialect>();
    buildTosaPipeline().getDependentDialects(registry);
  }

  LogicalResult raiseModule(ModuleOp module) {
    if (failed(importForeignOps(module)) || failed(inlineAllCalls(module)))
      return failure();
    WalkResult tosa = module.walk([](Operation *op) {
      return op->getName().getDialectNamespace() == "tosa"
                 ? WalkResult::interrupt()
                 : WalkResult::advance();
    });
    if (OpPassManager pm = buildTosaPipeline();
        tosa.wasInterrupted() && failed(runPipeline(pm, module)))
      return failure();
    if (failed(expandQuantCasts(module)))
      return failure();
    RaiseOptions options{{weights.begin(), weights.end()}, dropRoundings};
    return success(
        llvm::all_of(module.getOps<func::FuncOp>(), [&](func::FuncOp function) {
          return function.isExternal() ||
                 succeeded(raiseFunction(function, options));
        }));
  }

  void runOnOperation() override {
    if (failed(raiseModule(getOperation())))
      signalPassFailure();
  }

  ListOption<std::string> weights{
      *this, "weights",
      llvm::cl::desc(
          "The arguments that are weights, as positions or ranges: 1,3-5,8-")};
  Option<bool> dropRoundings{
      *this, "drop-roundings",
      llvm::cl::desc("Also raise where that drops a rounding to 16 bits")};
};
} // namespace

} // namespace lowp::raising

std::unique_ptr<Pass> lowp::createRaisePass(const RaiseOptions &options) {
  return std::make_unique<raising::Raise>(options);
}
