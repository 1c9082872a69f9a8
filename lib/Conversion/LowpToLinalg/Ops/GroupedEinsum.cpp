//===- GroupedEinsum.cpp - A contraction that looks up its weights --------===//

#include "Ops.h"

#include "mlir/Dialect/Tensor/IR/Tensor.h"

using namespace mlir;

namespace lowp::to_linalg {

/// A row's group is the number of groups that end at or before it.
static Value findContiguousGroups(Builder &b, Value sizes,
                                  RankedTensorType type, Scalar rows) {
  Scalar zero = Scalar::integer(b, b.getI64Type(), 0);
  AffineMap both = b.getMultiDimIdentityMap(2);
  SmallVector<AffineMap> maps = {both.getMinorSubMap(1),
                                 both.getMajorSubMap(1)};
  Value start = filledTensor(withElements(sizes.getType(), zero.type()),
                             sizesOf(b, sizes), zero);
  Value ends = buildGeneric(b, sizes, start, maps, [&](ArrayRef<Scalar> x) {
    Scalars at = loopIndices(b, 2);
    Scalar size = x[0].to(zero.type()).clamp(0, rows.to(zero.type()));
    return Scalars{x[1] + size.unless(at[1] > at[0], 0)};
  })[0];
  return buildGeneric(
      b, ends, filledTensor(type, rows, zero), maps, [&](ArrayRef<Scalar> x) {
        Scalar hasEnded = x[0] <= loopIndices(b, 1)[0].to(zero.type());
        return Scalars{x[1] + hasEnded.zeroExtend(zero.type())};
      })[0];
}

/// The id of each row of the result, which is out of range if it has no group.
static Value findIds(Builder &b, GroupedEinsumOp op, ArrayRef<Scalar> rows) {
  if (op.getIds())
    return op.getIds();
  auto type = RankedTensorType::get(op.getType().getShape().drop_back(),
                                    b.getI64Type());
  if (!op.isMasked())
    return findContiguousGroups(b, op.getSizes(), type, rows[0]);
  return tabulate(b, type, rows, {}, [&](ArrayRef<Scalar>) {
    Scalars at = loopIndices(b, 2);
    Scalar size = elementAt(b, op.getSizes(), at[0]).to(b.getI64Type());
    return Scalars{
        at[0].to(size.type()).unless(at[1].to(size.type()) >= size, -1)};
  })[0];
}

/// The result's sizes, after checking that the operands' agree.
static Scalars requireGroupedSizes(Builder &b, GroupedEinsumOp op, Value x,
                                   Value w) {
  Scalars xSizes = sizesOf(b, x), wSizes = sizesOf(b, w);
  Scalars groups = sizesOf(b, op.getGroups());
  require(xSizes.pop_back_val().equals(wSizes[op.getWKAxis()]),
          "x and w differ in the size that is summed");
  if (op.getSizes())
    require(groups[0].equals(wSizes[0]),
            "sizes does not have one entry for each group of w");
  if (op.getIds() || op.isMasked())
    for (auto [own, size] : llvm::zip(xSizes, groups))
      require(own.equals(op.getIds() ? size : wSizes[0]),
              "the leading sizes of x are not those of the groups");
  Scalars sizes = op.getIds() ? groups : xSizes;
  sizes.push_back(wSizes[3 - op.getWKAxis()]);
  for (auto [size, written] : llvm::zip_equal(sizes, op.getType().getShape()))
    if (ShapedType::isStatic(written))
      require(
          size.equals(written),
          "the operands' sizes are not those of the grouped einsum's result");
  return sizes;
}

/// Without any group there are no weights to read, so the sum gets no terms.
static Value dropTermsWithoutGroups(Builder &b, Value x, Value w) {
  if (getTensorShape(w.getType())[0] > 0 ||
      llvm::is_contained(getTensorShape(x.getType()), 0))
    return x;
  SmallVector<OpFoldResult> sizes = tensor::getMixedSizes(b, b.getLoc(), x);
  sizes.back() =
      Value(sizesOf(b, x).back().unless(sizesOf(b, w)[0].equals(0), 0));
  return tensor::ExtractSliceOp::create(
      b, x, SmallVector<OpFoldResult>(sizes.size(), b.getIndexAttr(0)), sizes,
      SmallVector<OpFoldResult>(sizes.size(), b.getIndexAttr(1)));
}

Value lower(Builder &b, GroupedEinsumOp op) {
  RankedTensorType type = op.getType();
  Type accumulator = chooseAccumulator(
      {op.getX().getType(), op.getW().getType()}, type.getElementType());
  Value x = toPlainOperand(b, op.getX(), accumulator);
  Value w = toPlainOperand(b, op.getW(), accumulator);
  Scalars sizes = requireGroupedSizes(b, op, x, w);
  Value ids = findIds(b, op, ArrayRef(sizes).drop_back());
  Scalar count = sizesOf(b, w)[0].to(b.getI64Type());

  // The loops are the result's axes, and then the sum.
  unsigned rank = type.getRank();
  AffineMap loops = b.getMultiDimIdentityMap(rank + 1);
  unsigned xRows = getTensorShape(x.getType()).size() - 1;
  SmallVector<AffineMap> maps = {
      loops.getMajorSubMap(xRows).insertResult(b.getAffineDimExpr(rank), xRows),
      loops.getMajorSubMap(rank - 1), loops.getMajorSubMap(rank)};
  Scalar zero = Scalar::zero(b, accumulator);
  Value start = filledTensor(type.clone(accumulator), sizes, zero);
  x = dropTermsWithoutGroups(b, x, w);
  Value sums = buildGeneric(b, {x, ids}, start, maps, [&](ArrayRef<Scalar> e) {
    Scalars at = loopIndices(b, rank + 1);
    Scalar id = e[1].to(count.type()), isNone = (id < 0) | (id >= count);
    Scalars place = {id.unless(isNone, 0).to(b.getIndexType()), at[rank - 1],
                     at[rank]};
    std::swap(place[2], place[op.getWKAxis()]);
    Scalar product =
        e[0].to(accumulator) * elementAt(b, w, place).to(accumulator);
    return Scalars{e[2] + product.unless(isNone, zero)};
  })[0];
  return roundSums(b, sums, type);
}

} // namespace lowp::to_linalg
