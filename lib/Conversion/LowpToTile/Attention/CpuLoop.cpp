//===- CpuLoop.cpp - The loop over keys, on a CPU -------------------------===//

#include "Softmax.h"

using namespace mlir;
using namespace lowp::tile;

namespace lowp::attention {

/// A tile [keys, columns] of k or v as f32, with zeros past their ends.
static Expr loadKeys(const Place &place, const Operand &operand, Expr first,
                     const Layout &layout) {
  Builder &b = first.getBuilder();
  const Buffer &buffer = operand.buffer();
  Expr column = b.iota(layout, 1);
  Expr codes =
      b.load(buffer.pointer,
             operand.offsetAt(place.findKeys(first, layout, 0)) + column.i64(),
             place.isRead(first, b.iota(layout, 0)) &
                 (column < getTensorShape(operand.term.value.getType()).back()),
             buffer.storageType());
  return widenTo(codes, buffer.element, b.getF32Type()).front();
}

Sums emitCpuLoop(const Call &call, const Tiling &tiling, const Place &place) {
  Builder &b = call.b;
  Softmax softmax(call, tiling, place);
  Expr queries = softmax.loadQueries(tiling.query, /*vector=*/1).front();
  auto multiply = [&](Expr lhs, Expr rhs, const Layout &layout) {
    return b(ProductOp::create(b, tileType(layout, b.getF32Type()), Value(lhs),
                               Value(rhs)));
  };
  auto addTile = [&](Expr first, Sums &sums) {
    Expr keys = loadKeys(place, call.k, first, tiling.key);
    Softmax::Step step = softmax.weighTile(
        multiply(queries, keys, tiling.scores),
        {first, Cut::Sometimes, softmax.stageScales(call.k, first, 1),
         softmax.stageScales(call.v, first, 1)},
        sums);
    Expr values = loadKeys(place, call.v, first, tiling.value);
    sums.outputs[0] = softmax.addProduct(
        sums.outputs[0], step.kept,
        multiply(step.weights, b.transpose(values), tiling.output));
  };
  return sumOverTiles(call, tiling, place, /*stages=*/0, addTile);
}

} // namespace lowp::attention
