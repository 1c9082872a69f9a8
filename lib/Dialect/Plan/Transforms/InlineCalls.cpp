//===- InlineCalls.cpp - Leaves only public functions, with no calls ------===//

#include "lowp/Dialect/Lowp/Transforms/InlineCalls.h"
#include "lowp/Dialect/Plan/Transforms/Passes.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace lowp::plan {
#define GEN_PASS_DEF_INLINECALLSPASS
#include "lowp/Dialect/Plan/Transforms/Passes.h.inc"
} // namespace lowp::plan

using namespace mlir;

namespace {
struct InlineCalls : lowp::plan::impl::InlineCallsPassBase<InlineCalls> {
  void runOnOperation() override {
    SymbolTable symbols(getOperation());
    auto functions = llvm::to_vector(getOperation().getOps<func::FuncOp>());
    for (func::FuncOp function : functions)
      if (function.isPublic() && failed(lowp::inlineCalls(function, symbols)))
        return signalPassFailure();
    for (func::FuncOp function : functions)
      if (!function.isPublic())
        function.erase();
  }
};
} // namespace
