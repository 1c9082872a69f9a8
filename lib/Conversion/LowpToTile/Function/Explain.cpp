//===- Explain.cpp - What a kernel says of itself -------------------------===//

#include "Explain.h"

#include "lowp/Dialect/Plan/IR/Reduction.h"
#include "lowp/Dialect/Plan/IR/Schedule.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "llvm/ADT/StringExtras.h"

using namespace mlir;

namespace lowp {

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

void explainKernels(Operation *op, FunctionLowering &lowering, Block &kernels,
                    Operation *previous) {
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

} // namespace lowp
