//===- Grouped.cpp - A grouped einsum that tensor cores cannot take -------===//
//
// Each thread sums its own elements in the order of k. That is slow, and the
// planner has said so.
//
//===----------------------------------------------------------------------===//

#include "Grouped.h"

#include "../Common/Floats.h"
#include "../Ops.h"
#include "MappedOperand.h"
#include "lowp/Dialect/Lowp/IR/Promotion.h"

using namespace mlir;
using namespace lowp::tile;

namespace lowp {

/// The i32 group of each row, or `count` or more if it has none.
static Expr findGroups(GroupedEinsumOp op, const Buffer &groups, Expr count,
                       Coords rows, Expr mask) {
  Builder &b = mask.getBuilder();
  if (op.getIds()) {
    Expr id = loadValues(b, groups, rows, mask);
    return select((id >= 0) & (id < count), id.i32(), count);
  }
  if (op.isMasked())
    return select(rows[1] < loadValues(b, groups, rows[0], mask), rows[0],
                  count);
  // A row is past the groups that leave some of its number over.
  Expr zero = b.integer(rows[0].type(), 0);
  return b.loop(b.i32(0), count, {zero, rows[0].i64()},
                [&](Expr group, const Exprs &state) {
                  Expr size = max(loadValues(b, groups, group, mask).i64(), 0);
                  Expr left = max(state[1] - size, -1);
                  return Exprs{select(left >= 0, state[0] + 1, state[0]), left};
                })[0];
}

static Exprs requireResultSizes(GroupedEinsumOp op, const Buffer &x,
                                const Buffer &w, const Buffer &groups) {
  requireEqual(x.sizes.back(), w.sizes[op.getWKAxis()],
               "the grouped einsum's contracted axis has size {0} in the "
               "activations but {1} in the weights");
  Exprs sizes = requireGroupSizes(groups, static_cast<bool>(op.getIds()),
                                  ArrayRef(x.sizes).drop_back(), w.sizes[0]);
  if (op.isMasked())
    requireEqual(x.sizes[0], w.sizes[0],
                 "the grouped einsum has {0} groups of activations but {1} of "
                 "weights");
  sizes.push_back(w.sizes[3 - op.getWKAxis()]);
  return sizes;
}

Exprs requireGroupSizes(const Buffer &groups, bool byId, ArrayRef<Expr> xRows,
                        Expr count) {
  if (!byId) {
    requireEqual(groups.sizes[0], count,
                 "the grouped einsum has {0} sizes, but {1} groups of weights");
    return Exprs(xRows);
  }
  Exprs rows = groups.sizes;
  for (auto [axis, size] : llvm::enumerate(xRows))
    rows[axis] = requireEqual(size, rows[axis],
                              "the grouped einsum's activations have size {0} "
                              "along axis " +
                                  Twine(axis) + ", but its ids have {1}");
  return rows;
}

LogicalResult lower(GroupedEinsumOp op, FunctionLowering &lowering) {
  Builder &b = lowering.run();
  auto operandOf = [&](Value value) {
    MappedOperand operand = MappedOperand::of(
        lowering, value,
        b.getMultiDimIdentityMap(getTensorShape(value.getType()).size()), 0);
    operand.outer = {};
    return operand;
  };
  MappedOperand x = operandOf(op.getX()), w = operandOf(op.getW());
  Buffer groups = lowering.buffer(op.getGroups());
  Buffer result = lowering.defineResult(
      op, requireResultSizes(op, x.parts[0], w.parts[0], groups));
  Type accumulator =
      getAccumulatorType(TypeRange{op.getX().getType(), op.getW().getType()});
  if (accumulator.isInteger() && !result.element.isInteger())
    accumulator = b.getF64Type();

  Expr count = w.parts[0].sizes[0].i32(), depth = x.parts[0].sizes.back().i32();
  emitMap(
      b, lowering.kernelName("grouped"), result,
      [&](Coords coords, Expr mask) {
        Expr group = findGroups(op, groups, count, coords.drop_back(), mask);
        Expr inGroup = mask & (group < count);
        auto addTerm = [&](Expr k, const Exprs &sums) {
          SmallVector<LoopPlace> inX, inW(3, {k, Expr()});
          for (Expr row : coords.take_front(x.parts[0].rank() - 1))
            inX.push_back({Expr(), row});
          inX.push_back({k, Expr()});
          inW[0] = {Expr(), group};
          inW[3 - op.getWKAxis()] = {Expr(), coords.back()};
          Expr lhs = x.loadInner(inX, inGroup, accumulator);
          Expr rhs = w.loadInner(inW, inGroup, accumulator);
          return Exprs{addProduct(sums[0], lhs, rhs)};
        };
        Expr zeros = b.integer(tileType(mask.layout(), accumulator), 0);
        return convertValues(b.loop(b.i32(0), depth, zeros, addTerm)[0],
                             accumulator, result.element);
      },
      MapRuns::Rarely);
  return success();
}

} // namespace lowp
