//===- InlineCalls.cpp - Replaces each call with the callee's body --------===//
//
// Upstream's inliner leaves a recursive call in silence, and has no limit on
// how much a tree of calls may grow.
//
//===----------------------------------------------------------------------===//

#include "lowp/Dialect/Plan/Transforms/Passes.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/IR/IRMapping.h"

namespace lowp::plan {
#define GEN_PASS_DEF_INLINECALLSPASS
#include "lowp/Dialect/Plan/Transforms/Passes.h.inc"
} // namespace lowp::plan

using namespace mlir;

static constexpr int64_t kMaxInlinedOps = 10000;

static LogicalResult inlineInto(func::FuncOp function, SymbolTable &symbols) {
  SmallVector<func::CallOp> pending;
  auto collect = [&](func::CallOp call) { pending.push_back(call); };
  function.walk(collect);
  int64_t copied = 0;
  while (!pending.empty()) {
    func::CallOp call = pending.pop_back_val();
    auto callee = symbols.lookup<func::FuncOp>(call.getCallee());
    if (!callee || !callee.getBody().hasOneBlock() ||
        !isa<func::ReturnOp>(callee.front().back()))
      return emitError(call.getLoc())
             << "cannot inline " << call.getCalleeAttr()
             << ", which has no body or has branches; define it as one block";
    callee.walk([&](Operation *) { ++copied; });
    if (callee == function || copied > kMaxInlinedOps)
      return emitError(call.getLoc())
             << "cannot inline " << call.getCalleeAttr()
             << ": the calls are recursive or come to more than "
             << kMaxInlinedOps << " ops; write the function with fewer calls";

    OpBuilder builder(call);
    IRMapping mapping;
    mapping.map(callee.getArguments(), call.getOperands());
    for (Operation &op : callee.front().without_terminator())
      builder.clone(op, mapping)->walk(collect);
    for (auto [result, returned] : llvm::zip_equal(
             call.getResults(), callee.front().back().getOperands()))
      result.replaceAllUsesWith(mapping.lookup(returned));
    call.erase();
  }
  return success();
}

namespace {
struct InlineCalls : lowp::plan::impl::InlineCallsPassBase<InlineCalls> {
  void runOnOperation() override {
    SymbolTable symbols(getOperation());
    auto functions = llvm::to_vector(getOperation().getOps<func::FuncOp>());
    for (func::FuncOp function : functions)
      if (function.isPublic() && failed(inlineInto(function, symbols)))
        return signalPassFailure();
    for (func::FuncOp function : functions)
      if (!function.isPublic())
        function.erase();
  }
};
} // namespace
