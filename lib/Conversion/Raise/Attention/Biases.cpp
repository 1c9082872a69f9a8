//===- Biases.cpp - Masks and biases as an attention's one bias -----------===//

#include "Biases.h"

#include "../Elements/Generics.h"

using namespace mlir;

namespace lowp::raising {

static SmallVector<Node *> nodesOf(ArrayRef<LogitEdit> edits) {
  return llvm::map_to_vector(edits,
                             [](const LogitEdit &edit) { return edit.node; });
}

/// Gives size 1 to each axis along which none of `nodes` varies.
static void shrinkAxes(Space &space, MutableArrayRef<Digits> axes,
                       ArrayRef<Node *> nodes) {
  Digits varying;
  for (Node *node : nodes)
    varying.append(space.dependenceOf(node));
  for (Digits &axis : axes)
    if (!space.containsAny(varying, axis))
      axis.clear();
}

/// What `edits`, last first, make of a logit of 0.
static Value applyEdits(Space &space, Builder &b, ArrayRef<LogitEdit> edits,
                        ArrayRef<Digits> axes) {
  SmallVector<Node *> nodes = nodesOf(edits);
  Type f32 = b.getF32Type();
  return space.emit(
      b, nodes, axes, f32, [&](Builder &inner, ValueRange elements) {
        Value logit = buildNumber(inner, f32, 0);
        for (size_t step : llvm::reverse(llvm::seq(edits.size()))) {
          const LogitEdit &edit = edits[step];
          Value element = elements[step];
          if (!edit.fill) {
            logit = arith::AddFOp::create(inner, logit,
                                          convertFloat(inner, element, f32));
            continue;
          }
          Value fill = buildNumber(inner, f32, edit.fill.value_or(0));
          logit = arith::SelectOp::create(inner, element,
                                          edit.keepsIf ? logit : fill,
                                          edit.keepsIf ? fill : logit);
        }
        return logit;
      });
}

// NOLINTNEXTLINE(performance-unnecessary-value-param): `axes` is shrunk.
Value buildBias(Space &space, Builder &b, const Softmax &softmax, Index axes) {
  SmallVector<LogitEdit> edits;
  for (Condition condition : softmax.conditions)
    edits.push_back({condition.node, kMinusInfinity, condition.value});
  for (Node *bias : softmax.biases)
    edits.push_back({bias});
  SmallVector<Node *> nodes = nodesOf(edits);
  shrinkAxes(space, axes, nodes);
  if (edits.size() == 1 &&
      (edits[0].fill ? edits[0].keepsIf : isScaleType(nodes[0]->type)))
    return space.emit(b, nodes, axes);
  if (!softmax.biases.empty())
    return applyEdits(space, b, edits, axes);
  Type bit = b.getI1Type();
  return space.emit(b, nodes, axes, bit, [&](Builder &inner, ValueRange bits) {
    Value yes = buildNumber(inner, bit, 1), all = yes;
    for (auto [edit, own] : llvm::zip_equal(edits, bits))
      all = arith::AndIOp::create(
          inner, edit.keepsIf ? own : arith::XOrIOp::create(inner, own, yes),
          all);
    return all;
  });
}

std::optional<FilledBias> buildFilledBias(Space &space, Builder &b,
                                          const Softmax &softmax, Index axes) {
  shrinkAxes(space, MutableArrayRef(axes).drop_back(), nodesOf(softmax.edits));
  Value logits = applyEdits(space, b, softmax.edits, axes);
  if (!logits)
    return std::nullopt;
  Type f32 = b.getF32Type();
  Value peaks = buildRowMaxima(b, logits);
  Value areHidden =
      mapElements(b, peaks, b.getI1Type(), [&](Builder &inner, ValueRange x) {
        using enum arith::CmpFPredicate;
        return arith::AndIOp::create(
            inner,
            arith::CmpFOp::create(
                inner, OLE, x[0],
                buildNumber(inner, f32, softmax.hiddenLogit / 2)),
            arith::CmpFOp::create(inner, OGT, x[0],
                                  buildNumber(inner, f32, kMinusInfinity)));
      });
  Index rows(axes.begin(), axes.end() - 1);
  Node *isHidden = space.load(areHidden, rows);
  // Such a row moves up to 0, where a kernel tells its logits apart.
  Value bias = space.emit(
      b, {space.load(logits, axes), isHidden, space.load(peaks, rows)}, axes,
      f32, [](Builder &inner, ValueRange x) {
        return arith::SelectOp::create(
            inner, x[1], arith::SubFOp::create(inner, x[0], x[2]), x[0]);
      });
  return bias ? std::optional(FilledBias{bias, isHidden}) : std::nullopt;
}

} // namespace lowp::raising
