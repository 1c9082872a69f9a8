//===- Tidy.cpp - Removes what stands between raised ops ------------------===//

#include "Steps.h"

#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/Dominance.h"
#include "mlir/IR/Iterators.h"
#include "mlir/Transforms/CSE.h"

using namespace mlir;

namespace lowp::raising {

arith::TruncFOp findTruncation(Operation *op) {
  auto truncate = dyn_cast<arith::TruncFOp>(op);
  if (auto generic = dyn_cast<linalg::GenericOp>(op);
      generic && op->getNumOperands() == 2 && op->getNumResults() == 1 &&
      llvm::hasNItems(*generic.getBody(), 2) &&
      llvm::all_of(generic.getIndexingMapsArray(),
                   std::mem_fn(&AffineMap::isIdentity))) {
    truncate = generic.getBody()
                   ->back()
                   .getOperand(0)
                   .getDefiningOp<arith::TruncFOp>();
    if (truncate && truncate.getIn() != generic.getBody()->getArgument(0))
      return {};
  }
  return truncate && !truncate.getRoundingmode() &&
                 isScaleType(getElementTypeOrSelf(truncate.getType()))
             ? truncate
             : arith::TruncFOp();
}

/// An einsum's sums are in f32, so it rounds them as the op after it would.
static void absorbTruncation(EinsumOp op) {
  if (!op->hasOneUse() || !op.getType().getElementType().isF32() ||
      llvm::any_of(op.getInputs().getTypes(),
                   [](Type type) { return getStoredElement(type).isF64(); }))
    return;
  Operation *user = *op->user_begin();
  if (!findTruncation(user))
    return;
  Builder b(op.getLoc(), op);
  auto narrow = cast<EinsumOp>(b.clone(*op));
  narrow.getResult().setType(
      op.getType().clone(getElementTypeOrSelf(user->getResult(0))));
  replaceValue(b, user->getResult(0), narrow);
}

bool isReshapeOrCast(Operation *op) {
  return isa_and_present<tensor::ExpandShapeOp, tensor::CollapseShapeOp,
                         tensor::CastOp>(op) &&
         isa<RankedTensorType>(op->getOperand(0).getType()) &&
         isa<RankedTensorType>(op->getResult(0).getType());
}

static void composeReshapes(func::FuncOp function) {
  Sizes sizes(function);
  for (Operation *op : collect<Operation *>(function)) {
    if (!isReshapeOrCast(op) ||
        !isReshapeOrCast(op->getOperand(0).getDefiningOp()))
      continue;
    Value source = op->getOperand(0), result = op->getResult(0);
    while (isReshapeOrCast(source.getDefiningOp()))
      source = source.getDefiningOp()->getOperand(0);
    Builder b(op->getLoc(), op);
    replaceValue(b, result,
                 sizes.buildReshape(b, source, sizes.shapeOf(source),
                                    sizes.shapeOf(result)));
  }
}

/// An einsum takes a qtensor of any type, so blocks need only be as good as
/// equal.
static void skipReassembly(AssembleOp op) {
  Value codes = op.getParts().front();
  while (auto bitcast = codes.getDefiningOp<tensor::BitcastOp>())
    codes = bitcast.getSource();
  auto parts = codes.getDefiningOp<DisassembleOp>();
  if (!parts || parts->getResultTypes() != op->getOperandTypes() ||
      parts.getResult(0) != codes)
    return;
  QTensorType from = parts.getInput().getType(), to = op.getType();
  auto quantize = parts.getInput().getDefiningOp<QuantizeOp>();
  for (auto [index, part] : llvm::enumerate(op.getParts().drop_front()))
    if (part != parts.getResult(index + 1) &&
        !(quantize &&
          part == (index == 0 ? quantize.getScale() : quantize.getZero())))
      return;
  for (auto [size, one, other] :
       llvm::zip_equal(from.getScaleShape(), from.getBlock(), to.getBlock()))
    if (size != 1 && one != other)
      return;
  if (from.getZeroType() == to.getZeroType() &&
      from.getGlobalAxes() == to.getGlobalAxes())
    op->replaceUsesWithIf(ValueRange(parts.getInput()), [](OpOperand &use) {
      return isa<EinsumOp>(use.getOwner());
    });
}

void tidyResults(func::FuncOp function) {
  auto settle = [&] {
    composeReshapes(function);
    cleanUp(function);
  };
  auto absorbTruncations = [&] {
    llvm::for_each(collect<EinsumOp>(function), absorbTruncation);
    settle();
  };
  settle();
  absorbTruncations();
  while (hoistRowReshapes(function))
    settle();
  llvm::for_each(collect<AssembleOp>(function), skipReassembly);
  absorbTruncations();
}

void eraseUnusedOps(func::FuncOp function,
                    const DenseSet<Operation *> &except) {
  function.walk<WalkOrder::PostOrder, ReverseIterator>([&](Operation *op) {
    if (op != function && !except.contains(op) && isOpTriviallyDead(op))
      op->erase();
  });
}

void cleanUp(func::FuncOp function) {
  eraseUnusedOps(function);
  IRRewriter rewriter(function);
  DominanceInfo dominance(function);
  eliminateCommonSubExpressions(rewriter, dominance, function);
}

} // namespace lowp::raising
