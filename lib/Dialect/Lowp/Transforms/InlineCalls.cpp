//===- InlineCalls.cpp - Replaces each call with the callee's body --------===//
//
// Upstream's inliner leaves a recursive call in silence, and has no limit on
// how much a tree of calls may grow.
//
//===----------------------------------------------------------------------===//

#include "lowp/Dialect/Lowp/Transforms/InlineCalls.h"

#include "mlir/IR/IRMapping.h"

using namespace mlir;

static constexpr int64_t kMaxInlinedOps = 200000;

LogicalResult lowp::inlineCalls(func::FuncOp function, SymbolTable &symbols,
                                bool keepOpaque) {
  SmallVector<func::CallOp> pending;
  auto collect = [&](func::CallOp call) { pending.push_back(call); };
  function.walk(collect);
  int64_t copied = 0;
  while (!pending.empty()) {
    func::CallOp call = pending.pop_back_val();
    auto callee = symbols.lookup<func::FuncOp>(call.getCallee());
    bool isOpaque = !callee || !callee.getBody().hasOneBlock() ||
                    !isa<func::ReturnOp>(callee.front().back());
    if (isOpaque && keepOpaque)
      continue;
    if (isOpaque)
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
