//===- Stored.cpp - Which formulas get a buffer ---------------------------===//

#include "Core.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/SCF/IR/SCF.h"

using namespace mlir;

namespace lowp::tile {

/// Formulas are worked out by recursion, whose depth these cuts bound.
static DenseSet<Value> cutLongChains(ArrayRef<Operation *> formulas) {
  constexpr int64_t kLongestChain = 96;
  DenseMap<Value, int64_t> lengths;
  DenseSet<Value> cuts;
  for (Operation *op : formulas) {
    int64_t length = 0;
    for (Value operand : op->getOperands())
      length = std::max(length, lengths.lookup(operand) + 1);
    for (Value result : op->getResults()) {
      if (length >= kLongestChain && computesElementwise(op))
        cuts.insert(result);
      else
        lengths[result] = length;
    }
  }
  return cuts;
}

DenseSet<Value> chooseStored(func::FuncOp kernel) {
  // The longest chain of ops from floats to each tile. Indices have none, and
  // so stay formulas, whose slopes are known.
  DenseMap<Value, int64_t> depths;
  SmallVector<Operation *> formulas;
  kernel.walk<WalkOrder::PreOrder>([&](Operation *op) {
    if (!isFormula(op))
      return;
    formulas.push_back(op);
    int64_t depth = 0;
    bool takesFloats = false;
    for (Value operand : op->getOperands()) {
      depth = std::max(depth, depths.lookup(operand));
      takesFloats |= isa<FloatType>(getElementTypeOrSelf(operand));
    }
    if (computesElementwise(op) && (depth > 0 || takesFloats))
      depth += isa<arith::DivFOp, Exp2Op>(op) ||
                       op->getName().getDialectNamespace() == "math"
                   ? 2
                   : 1;
    for (Value result : op->getResults())
      depths[result] = depth;
  });

  // The one loop that works out each formula once, or null if there is none.
  DenseMap<Value, const void *> loops;
  DenseSet<Value> stored = cutLongChains(formulas);
  auto loopOf = [&](OpOperand &use) -> const void * {
    Operation *user = use.getOwner();
    if (isa<BroadcastOp, SwapOp>(user) ||
        user->getParentOfType<scf::ForOp>() !=
            use.get().getDefiningOp()->getParentOfType<scf::ForOp>())
      return nullptr;
    if (isFormula(user))
      return loops.lookup(user->getResult(0));
    return isa<StoreOp>(user) ? static_cast<const void *>(user) : &use;
  };
  for (Operation *op : llvm::reverse(formulas))
    for (Value result : op->getResults()) {
      auto all = llvm::map_to_vector(result.getUses(), loopOf);
      const void *loop =
          !all.empty() && llvm::all_equal(all) ? all[0] : nullptr;
      if (stored.contains(result) ||
          (!loop && !all.empty() && computesElementwise(op) &&
           depths.at(result) >= 2)) {
        stored.insert(result);
        loop = op;
      }
      loops[result] = loop;
    }
  return stored;
}

} // namespace lowp::tile
