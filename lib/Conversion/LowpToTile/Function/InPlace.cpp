//===- InPlace.cpp - Updates that need no copy ----------------------------===//

#include "InPlace.h"

#include "lowp/Dialect/Plan/IR/PlanDialect.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"

using namespace mlir;

namespace lowp {

OpOperand *findUpdated(Value value) {
  if (auto append = value.getDefiningOp<AppendOp>())
    return &append.getCacheMutable();
  auto update = value.getDefiningOp<UpdateScaleOp>();
  if (!update || value == update.getScale())
    return nullptr;
  return value == update.getNewHistory() ? &update.getHistoryMutable()
                                         : &update.getMultiplierMutable();
}

/// From the argument's result back to the first value that is no update.
static SmallVector<Value> traceTie(func::FuncOp function,
                                   BlockArgument argument) {
  std::optional<unsigned> result =
      getInPlaceResult(function, argument.getArgNumber());
  if (!result)
    return {};
  SmallVector<Value> chain = {function.front().back().getOperand(*result)};
  while (OpOperand *old = findUpdated(chain.back()))
    chain.push_back(old->get());
  return chain;
}

bool isTied(Value value) {
  Value first = value;
  while (OpOperand *old = findUpdated(first))
    first = old->get();
  auto argument = dyn_cast<BlockArgument>(first);
  return argument &&
         llvm::is_contained(
             traceTie(cast<func::FuncOp>(argument.getOwner()->getParentOp()),
                      argument),
             value);
}

bool reusesUpdate(Value value) {
  OpOperand *old = findUpdated(value);
  return old && findUpdated(old->get()) &&
         (old->get().hasOneUse() || isTied(value));
}

/// Whether a result of the op may lie in the memory of this operand, or be read
/// from it later.
static bool mayPassOn(OpOperand &use) {
  Operation *op = use.getOwner();
  if (isa<QuantizeOp>(op))
    return use.getOperandNumber() != 0;
  if (auto prepare = dyn_cast<PrepareAttentionOp>(op))
    return &use == &prepare.getVMutable() &&
           isa<TensorType>(prepare.getNewV().getType());
  if (auto generic = dyn_cast<linalg::GenericOp>(op))
    return generic.getBody()->without_terminator().empty();
  return !isa<tensor::ExtractOp, AppendOp, AttentionOp, GroupedEinsumOp,
              UpdateScaleOp, plan::ContractOp, plan::MatmulOp>(op);
}

/// An op from `update` on that may still read `old`, or null.
static Operation *findLateReader(OpOperand &old, Operation *update) {
  SetVector<Value> views;
  views.insert(old.get());
  for (size_t i = 0; i < views.size(); ++i)
    for (OpOperand &use : views[i].getUses()) {
      Operation *user =
          update->getBlock()->findAncestorOpInBlock(*use.getOwner());
      if (&use == &old || isa<DimOp, tensor::DimOp>(user))
        continue;
      if (!user->isBeforeInBlock(update))
        return user;
      if (mayPassOn(use))
        views.insert_range(user->getResults());
    }
  return nullptr;
}

LogicalResult checkInPlace(func::FuncOp function) {
  for (BlockArgument argument : function.getArguments()) {
    SmallVector<Value> chain = traceTie(function, argument);
    auto refuseCopy = [&](Location loc) {
      return emitError(loc) << "argument " << argument.getArgNumber()
                            << " has 'lowp.inplace', but ";
    };
    if (chain.empty())
      continue;
    if (chain.back() != argument)
      return refuseCopy(chain.back().getLoc())
             << "its result comes from this other value; return the argument "
                "itself, or the new cache, history or multiplier that replaces "
                "it";
    for (Value link : ArrayRef(chain).drop_back())
      if (Operation *reader =
              findLateReader(*findUpdated(link), link.getDefiningOp())) {
        InFlightDiagnostic error =
            refuseCopy(reader->getLoc())
            << "this op needs its old value, which would take a copy; use the "
               "new value, or drop 'lowp.inplace'";
        error.attachNote(link.getLoc())
            << "the update is here; a view or a dequantize before it is read "
               "only where that is used";
        return error;
      }
  }
  return success();
}

} // namespace lowp
