//===- SimplifySizes.cpp - Every size in terms of the arguments' ----------===//
//
// torch-mlir computes each reshape's sizes anew, with cases for negative ones,
// and writes a broadcast of dynamic sizes as a gather. Neither can be matched,
// and a size that is read from a tensor keeps that tensor alive.
//
//===----------------------------------------------------------------------===//

#include "Steps.h"

#include "mlir/Dialect/Arith/Utils/Utils.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlowOps.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"

using namespace mlir;

namespace lowp::raising {

namespace {
class SizeSimplifier {
public:
  void simplify(Operation *op) {
    Builder b(op->getLoc(), op);
    if (auto generic = dyn_cast<linalg::GenericOp>(op))
      undoGather(b, generic);
    else if (auto assertion = dyn_cast<cf::AssertOp>(op);
             assertion && sizes.decide(assertion.getArg()) == true)
      return holding.push_back(op);
    else if (op->getNumResults() == 1)
      replaceNumber(b, op->getResult(0));
    if (isa<func::FuncOp>(op->getParentOp()))
      sizes.learn(op);
  }

  /// Assertions that cannot fail.
  SmallVector<Operation *> holding;

private:
  void replaceNumber(Builder &b, Value number) {
    Type type = number.getType();
    if (type.isInteger(1) && number.getDefiningOp<arith::CmpIOp>())
      if (std::optional<bool> holds = sizes.decide(number))
        number.replaceAllUsesWith(
            arith::ConstantOp::create(b, b.getBoolAttr(*holds)));
    if (!isSizeType(type) || number.getDefiningOp<arith::ConstantOp>() ||
        sizes.isOpaque(number))
      return;
    number.replaceAllUsesWith(getValueOrCreateCastToIndexLike(
        b, b.getLoc(), type, sizes.buildValue(b, sizes.of(number))));
  }

  /// The loop of `select(size == 1, 0, loop)`.
  linalg::IndexOp matchBroadcastIndex(Value index, const Polynomial &size) {
    auto select = index.getDefiningOp<arith::SelectOp>();
    auto test = select ? select.getCondition().getDefiningOp<arith::CmpIOp>()
                       : arith::CmpIOp();
    if (!test || test.getPredicate() != arith::CmpIPredicate::eq ||
        sizes.of(test.getLhs()) != size || sizes.of(test.getRhs()) != 1 ||
        sizes.of(select.getTrueValue()) != 0)
      return {};
    return select.getFalseValue().getDefiningOp<linalg::IndexOp>();
  }

  /// PyTorch never broadcasts a dynamic size, so a call in which it would have
  /// to is refused.
  void undoGather(Builder &b, linalg::GenericOp op) {
    if (op->getNumOperands() != 1 || op.getNumResults() != 1 ||
        !op.getIndexingMapsArray().front().isIdentity() ||
        !isMemoryEffectFree(op))
      return;
    auto extract =
        op.getBody()->back().getOperand(0).getDefiningOp<tensor::ExtractOp>();
    if (!extract || extract->getParentOp() != op ||
        extract.getTensor().getParentBlock() == op.getBody())
      return;
    Shape loops = sizes.shapeOf(op.getResult(0)),
          from = sizes.shapeOf(extract.getTensor());
    SmallVector<AffineExpr> exprs;
    Shape kept;
    for (auto [index, size] : llvm::zip_equal(extract.getIndices(), from)) {
      linalg::IndexOp loop = matchBroadcastIndex(index, size);
      if (size == 1 && (loop || sizes.of(index) == 0))
        continue;
      if (auto plain = index.getDefiningOp<linalg::IndexOp>();
          plain && loops[plain.getDim()] == size)
        loop = plain;
      if (!loop || failed(verifyCompatibleDims(
                       {size.staticSize(), loops[loop.getDim()].staticSize()})))
        return;
      exprs.push_back(b.getAffineDimExpr(loop.getDim()));
      kept.push_back(size);
    }
    Value source = sizes.buildReshape(b, extract.getTensor(), from, kept);
    for (auto [expr, size] : llvm::zip_equal(exprs, kept))
      requireEqualSizes(b, size,
                        loops[cast<AffineDimExpr>(expr).getPosition()]);
    op.getResult(0).replaceAllUsesWith(tabulate(
        b, op.getOutputs().front(), source,
        AffineMap::get(loops.size(), 0, exprs, b.getContext()),
        [](Builder &, ValueRange elements) { return elements.front(); }));
  }

  void requireEqualSizes(Builder &b, const Polynomial &lhs,
                         const Polynomial &rhs) {
    if (lhs == rhs)
      return;
    Value left = sizes.buildValue(b, lhs), right = sizes.buildValue(b, rhs);
    auto assertion = cf::AssertOp::create(
        b, arith::CmpIOp::create(b, arith::CmpIPredicate::eq, left, right),
        "two dynamic sizes that the model treats as one differ; a dynamic size "
        "of 1 does not broadcast");
    if (isa<func::FuncOp>(assertion->getParentOp()))
      sizes.learn(assertion);
  }

  Sizes sizes;
};
} // namespace

void simplifySizes(func::FuncOp function) {
  SmallVector<Operation *> ops;
  function.getBody().walk<WalkOrder::PreOrder>([&](Operation *op) {
    ops.push_back(op);
    return isa<linalg::LinalgOp>(op) ? WalkResult::skip()
                                     : WalkResult::advance();
  });
  SizeSimplifier simplifier;
  for (Operation *op : ops)
    simplifier.simplify(op);
  for (Operation *op : simplifier.holding)
    op->erase();
}

} // namespace lowp::raising
