//===- Append.cpp - Writes tokens to a paged cache ------------------------===//

#include "Labels.h"
#include "Ops.h"

#include "mlir/Dialect/Tensor/IR/Tensor.h"

using namespace mlir;

namespace lowp::to_linalg {

/// For each row of each page, the last token that goes there, or -1.
static Value findWriters(Builder &b, AppendOp op, const LabelMap &sizes) {
  RankedTensorType type = dynamicType(2, b.getI64Type());
  AffineMap all = b.getMultiDimIdentityMap(3);
  return buildGeneric(
      b, op.getSlots(),
      filledTensor(type, pickLabels(sizes, "pr"),
                   Scalar::integer(b, b.getI64Type(), -1)),
      {all.getMinorSubMap(1), all.getMajorSubMap(2)}, [&](ArrayRef<Scalar> x) {
        Scalars at = loopIndices(b, 3);
        return Scalars{x[1].unless(
            x[0].to(b.getIndexType()).equals(at[0] * sizes.at('r') + at[1]),
            at[2].to(x[1].type()).max(x[1]))};
      })[0];
}

Value lower(Builder &b, AppendOp op) {
  LabelMap sizes = requireAgreement(b, op.getTerms());
  Value writers = findWriters(b, op, sizes), tokens = op.getTokens();
  // With a token more, there is one to read for a slot that keeps its own.
  Scalars padded = pickLabels(sizes, "tgd");
  padded[0] = padded[0] + 1;
  SmallVector<int64_t> shape(op.getTokens().getType().getShape());
  shape[0] = ShapedType::kDynamic;
  Value room = filledTensor(op.getTokens().getType().clone(shape), padded,
                            Scalar::real(b, getElementTypeOrSelf(tokens), 0));
  SmallVector<OpFoldResult> zeros(3, b.getIndexAttr(0)),
      ones(3, b.getIndexAttr(1));
  tokens = tensor::InsertSliceOp::create(
      b, tokens, room, zeros, tensor::getMixedSizes(b, b.getLoc(), tokens),
      ones);

  Value old = codesOrTensor(b, op.getCache());
  auto writerAt = [&](ArrayRef<Scalar> at) {
    return elementAt(b, writers, at.take_front(2)).to(b.getIndexType());
  };
  Type element = isa<QTensorType>(op.getType()) ? b.getF32Type()
                                                : getElementTypeOrSelf(old);
  Value placed = tabulate(
      b, withElements(old.getType(), element), sizesOf(b, old), {},
      [&](ArrayRef<Scalar>) {
        Scalars at = loopIndices(b, 4);
        return Scalars{elementAt(b, tokens, {writerAt(at).max(0), at[2], at[3]})
                           .to(b.getF32Type())
                           .to(element)};
      })[0];
  auto merge = [&](Value kept, Value fresh) {
    return tabulate(b, kept.getType(), sizesOf(b, kept), {kept, fresh},
                    [&](ArrayRef<Scalar> x) {
                      return Scalars{
                          x[0].unless(writerAt(loopIndices(b, 2)) >= 0, x[1])};
                    })[0];
  };
  auto type = dyn_cast<QTensorType>(op.getType());
  if (!type)
    return merge(old, placed);
  Parts parts = Parts::of(b, op.getCache());
  Parts fresh = quantizeToParts(
      b, type, placed, op.getRule() ? Value() : parts[PartRole::Scale]);
  parts[PartRole::Codes] = merge(old, fresh[PartRole::Codes]);
  if (op.getRule())
    parts[PartRole::Scale] =
        merge(parts[PartRole::Scale], fresh[PartRole::Scale]);
  return parts.assemble(b);
}

} // namespace lowp::to_linalg
