//===- AffineMaps.cpp - Affine ops and indexing maps, as arithmetic -------===//

#include "Legalize.h"

#include "mlir/Dialect/Affine/IR/AffineOps.h"
#include "mlir/Dialect/Affine/Utils.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"

using namespace mlir;

namespace lowp::raising {

/// An affine expression in `arith`. That of loops alone stays easy to match.
static Value expandAffine(Builder &b, AffineExpr expr, ValueRange dims,
                          ValueRange symbols) {
  auto binary = dyn_cast<AffineBinaryOpExpr>(expr);
  auto dim = binary ? dyn_cast<AffineDimExpr>(binary.getLHS()) : nullptr;
  auto divisor = binary ? dyn_cast<AffineConstantExpr>(binary.getRHS())
                        : AffineConstantExpr();
  if (dim && divisor && divisor.getValue() > 0 &&
      dims[dim.getPosition()].getDefiningOp<linalg::IndexOp>()) {
    Value loop = dims[dim.getPosition()];
    Value by = arith::ConstantIndexOp::create(b, divisor.getValue());
    if (expr.getKind() == AffineExprKind::FloorDiv)
      return arith::DivUIOp::create(b, loop, by);
    if (expr.getKind() == AffineExprKind::Mod)
      return arith::RemUIOp::create(b, loop, by);
  }
  return affine::expandAffineExpr(b, b.getLoc(), expr, dims, symbols);
}

/// `Join` combines the results of the op's map.
template <typename Join>
static void expandAffineOp(Builder &b, Operation *op, AffineMap map) {
  Value joined;
  for (AffineExpr expr : map.getResults()) {
    Value own =
        expandAffine(b, expr, op->getOperands().take_front(map.getNumDims()),
                     op->getOperands().drop_front(map.getNumDims()));
    if (!own)
      return;
    joined = joined ? Join::create(b, joined, own) : own;
  }
  if (joined)
    op->getResult(0).replaceAllUsesWith(joined);
}

void expandAffineOps(func::FuncOp function) {
  for (Operation *op : collect<Operation *>(function)) {
    Builder b(op->getLoc(), op);
    if (auto apply = dyn_cast<affine::AffineApplyOp>(op))
      expandAffineOp<arith::AddIOp>(b, op, apply.getMap());
    else if (auto least = dyn_cast<affine::AffineMinOp>(op))
      expandAffineOp<arith::MinSIOp>(b, op, least.getMap());
    else if (auto most = dyn_cast<affine::AffineMaxOp>(op))
      expandAffineOp<arith::MaxSIOp>(b, op, most.getMap());
  }
}

static bool dividesByPositives(AffineMap map) {
  bool isValid = true;
  for (AffineExpr result : map.getResults())
    result.walk([&](AffineExpr expr) {
      auto binary = dyn_cast<AffineBinaryOpExpr>(expr);
      if (!binary || expr.getKind() == AffineExprKind::Add ||
          expr.getKind() == AffineExprKind::Mul)
        return;
      auto divisor = dyn_cast<AffineConstantExpr>(binary.getRHS());
      isValid &= divisor && divisor.getValue() > 0;
    });
  return isValid;
}

/// Checks the first and the last element that `op` reads of `input`, as
/// linalg's verifier does for static sizes.
static void requireEndsInside(Builder &b, linalg::LinalgOp op,
                              OpOperand &input) {
  Value zero = arith::ConstantIndexOp::create(b, 0),
        one = arith::ConstantIndexOp::create(b, 1);
  Value isEmpty = buildNumber(b, b.getI1Type(), 0),
        isInside = buildNumber(b, b.getI1Type(), 1);
  SmallVector<Value> firsts(op.getNumLoops(), zero), lasts;
  for (unsigned loop : llvm::seq(op.getNumLoops())) {
    Value operand;
    unsigned axis = 0;
    if (failed(op.mapIterationSpaceDimToOperandDim(loop, operand, axis)))
      return;
    Value size = b.createOrFold<tensor::DimOp>(operand, axis);
    isEmpty = b.createOrFold<arith::OrIOp>(isBelow(b, size, one), isEmpty);
    lasts.push_back(b.createOrFold<arith::SubIOp>(size, one));
  }
  for (auto [axis, expr] :
       llvm::enumerate(op.getMatchingIndexingMap(&input).getResults()))
    for (ArrayRef<Value> corner :
         {ArrayRef<Value>(firsts), ArrayRef<Value>(lasts)})
      isInside = b.createOrFold<arith::AndIOp>(
          isBelow(b, expandAffine(b, expr, corner, {}),
                  b.createOrFold<tensor::DimOp>(input.get(), axis)),
          isInside);
  buildAssertion(b, b.createOrFold<arith::OrIOp>(isInside, isEmpty),
                 "an input of a linalg op is too small for its indexing map");
}

void gatherOddlyMappedInputs(linalg::LinalgOp op) {
  auto isPlain = [](AffineMap map) {
    return llvm::all_of(map.getResults(), [](AffineExpr expr) {
      return isa<AffineDimExpr>(expr) || expr == 0;
    });
  };
  SmallVector<AffineMap> maps = op.getIndexingMapsArray();
  SmallVector<AffineMap> plain = llvm::filter_to_vector(maps, isPlain);
  if (plain.size() == maps.size() || !op.hasPureTensorSemantics() ||
      !llvm::all_of(maps, dividesByPositives) ||
      !llvm::all_of(ArrayRef(maps).take_back(op.getNumDpsInits()), isPlain) ||
      !inversePermutation(concatAffineMaps(plain, op.getContext())))
    return;
  Builder b(op.getLoc(), op);
  SmallVector<Value> inputs;
  for (OpOperand *input : op.getDpsInputOperands())
    if (isPlain(op.getMatchingIndexingMap(input)))
      inputs.push_back(input->get());
    else if (op.hasDynamicShape())
      requireEndsInside(b, op, *input);
  auto body = [&](OpBuilder &builder, Location loc, ValueRange elements) {
    Builder inner(loc, builder);
    SmallVector<Value> loops = loopIndices(inner, op.getNumLoops());
    IRMapping copies;
    size_t next = 0;
    for (OpOperand &operand : op->getOpOperands()) {
      AffineMap map = op.getMatchingIndexingMap(&operand);
      Value element =
          isPlain(map)
              ? elements[next++]
              : tensor::ExtractOp::create(
                    inner, operand.get(),
                    llvm::map_to_vector(map.getResults(), [&](AffineExpr expr) {
                      return expandAffine(inner, expr, loops, {});
                    }));
      copies.map(op.getMatchingBlockArgument(&operand), element);
    }
    for (Operation &old : *op.getBlock())
      inner.clone(old, copies);
  };
  op->replaceAllUsesWith(linalg::GenericOp::create(
      b, op->getResultTypes(), inputs, ValueRange(op.getDpsInits()), plain,
      op.getIteratorTypesArray(), body));
  // An assertion in it would keep it alive.
  if (!isMemoryEffectFree(op))
    op->erase();
}

} // namespace lowp::raising
