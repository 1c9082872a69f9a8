//===- MatmulOperands.cpp - Ops that prepare a matmul's operands ----------===//

#include "../Common/Blocks.h"
#include "../Ops.h"
#include "MappedOperand.h"

using namespace mlir;
using namespace lowp::tile;

namespace lowp {

LogicalResult lower(plan::DiagonalOp op, FunctionLowering &lowering) {
  Builder &b = lowering.run();
  unsigned rank = op.getMap().getNumDims();
  auto operand = MappedOperand::of(lowering, op.getInput(), op.getMap(), rank);
  Exprs sizes = loopSizes(operand);
  for (auto [index, part] : llvm::enumerate(operand.parts)) {
    Buffer view = part;
    // A global scale has no axes.
    if (part.rank() > 0) {
      view.sizes = sizes;
      if (index > 0)
        view.sizes =
            countBlocks(b, sizes, cast<QTensorType>(op.getType()).getBlock());
      view.strides.assign(rank, b.i64(0));
      for (auto [axis, stride] : llvm::enumerate(part.strides))
        if (std::optional<unsigned> loop = loopOfAxis(op.getMap(), axis))
          view.strides[*loop] = view.strides[*loop] + stride;
    }
    lowering.defineAlias(op, view);
  }
  return success();
}

LogicalResult lower(plan::WidenOp op, FunctionLowering &lowering) {
  Builder &b = lowering.run();
  unsigned rows = op.getMap().getNumDims() - op.getSummed();
  auto operand = MappedOperand::of(lowering, op.getInput(), op.getMap(), rows);
  Exprs sizes = loopSizes(operand);
  Buffer values = lowering.defineResult(op.getValues(), sizes), factors;
  if (op.getFactors()) {
    factors = lowering.defineResult(op.getFactors(),
                                    ArrayRef(sizes).take_front(rows));
    // A row's first element stores its factor, and an empty row has none.
    Expr empty = b.i1(false);
    for (Expr size : llvm::drop_begin(sizes, rows))
      empty = empty | equal(size, 0);
    b.when(empty, [&] {
      emitMap(
          b, lowering.kernelName("clear"), factors,
          [&](Coords, Expr) { return b.real(b.getF32Type(), 0); },
          MapRuns::Rarely);
    });
  }

  auto storeFactor = [&](Coords loops, Expr mask) {
    for (Expr coord : loops.drop_front(rows))
      mask = mask & equal(coord, 0);
    Exprs scales =
        operand.loadFactors(loops.take_front(rows), mask, b.getF32Type());
    storeElements(b, factors, loops.take_front(rows), mask,
                  scales.size() == 1 ? scales[0] : scales[0] * scales[1]);
  };
  emitMap(b, lowering.kernelName("widen"), values,
          [&](Coords loops, Expr mask) {
            if (op.getFactors())
              storeFactor(loops, mask);
            return operand.loadInner(placesOf(loops), mask, b.getF32Type())
                .to(values.element);
          });
  return success();
}

} // namespace lowp
