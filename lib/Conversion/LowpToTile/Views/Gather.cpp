//===- Gather.cpp - Entries that indices on the device pick ---------------===//

#include "../Common/Blocks.h"
#include "../Common/Floats.h"
#include "../Ops.h"
#include "Views.h"

#include "lowp/Dialect/Plan/IR/WeightSource.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"

using namespace mlir;
using namespace lowp::tile;

namespace lowp {

/// `list` with `entries` in place of `count` of its own, from `first` on.
static Exprs spliced(ArrayRef<Expr> list, size_t first, size_t count,
                     ArrayRef<Expr> entries) {
  Exprs result(list.take_front(first));
  llvm::append_range(result, entries);
  llvm::append_range(result, list.drop_front(first + count));
  return result;
}

/// One index, which is the same for every thread.
static Expr loadIndex(Builder &b, const Buffer &indices, Coords coords) {
  Expr address = b.advance(indices.pointer,
                           bytesOf(offsetOf(b, indices, coords), indices.bits));
  return b(LLVM::LoadOp::create(b, indices.element, address));
}

Exprs coordsBeforeGather(GatherOp op, FunctionLowering &lowering, size_t axis,
                         Coords coords, Expr mask) {
  Builder &b = lowering.run();
  Buffer indices = lowering.buffer(op.getIndices());
  Coords at = coords.slice(axis, indices.rank());
  Expr index =
      mask ? loadValues(b, indices, at, mask) : loadIndex(b, indices, at);
  Expr last = lowering.buffer(op.getInput()).sizes[op.getAxis()] - 1;
  return spliced(coords, axis, indices.rank(),
                 max(min(index, last.to(index.element())), 0).i32());
}

/// Whether every user follows the indices itself, and so needs only the sizes.
static bool isReadThrough(GatherOp op) {
  return llvm::all_of(op->getUses(), [](OpOperand &use) {
    return isa<DequantizeOp, DimOp>(use.getOwner()) ||
           plan::isFollowedGather(use);
  });
}

LogicalResult lower(GatherOp op, FunctionLowering &lowering) {
  Builder &b = lowering.run();
  QTensorType type = op.getInput().getType();
  Buffers parts = lowering.buffers(op.getInput());
  Exprs picks = lowering.buffer(op.getIndices()).sizes;
  Expr possible = parts.front().sizes[op.getAxis()] > 0;
  for (Expr size : picks)
    possible = possible | equal(size, 0);
  require(possible, "lowp.gather picks from an empty axis");
  if (!isReadThrough(op) && !isReturned(op))
    emitRemark(op.getLoc())
        << "the gathered entries are copied, which costs a launch for each "
           "part; they are read in place by a dequantize, and by a tensor-core "
           "einsum if each entry is a whole matrix of its weights";

  for (const auto &entry : llvm::zip_equal(type.getParts(), parts)) {
    const auto &[part, source] = entry;
    SmallVector<int64_t> block = getPartBlock(type, part.role);
    int64_t own = block[op.getAxis()];
    if (own == kAbsentAxis) {
      lowering.defineAlias(op, source);
      continue;
    }
    size_t axis =
        op.getAxis() -
        llvm::count(ArrayRef(block).take_front(op.getAxis()), kAbsentAxis);
    Buffer view = source;
    view.sizes = spliced(source.sizes, axis, 1,
                         own == 1 ? picks : Exprs(picks.size(), b.i64(1)));
    view.strides =
        spliced(source.strides, axis, 1, Exprs(picks.size(), b.i64(0)));
    if (own != 1 || isReadThrough(op)) {
      lowering.defineAlias(op, view);
      continue;
    }
    emitMap(b, lowering.kernelName("gather"),
            lowering.defineResult(op, view.sizes),
            [&](Coords coords, Expr mask) {
              return loadValues(
                  b, source,
                  coordsBeforeGather(op, lowering, axis, coords, mask), mask);
            });
  }
  return success();
}

std::optional<LogicalResult> lowerGathered(DequantizeOp op,
                                           FunctionLowering &lowering) {
  auto gather = op.getInput().getDefiningOp<GatherOp>();
  if (!gather || !isReadThrough(gather))
    return std::nullopt;
  Builder &b = lowering.run();
  Buffer target = lowering.defineResult(op, lowering.buffer(gather).sizes);
  emitMap(b, lowering.kernelName("dequantize"), target,
          [&](Coords coords, Expr mask) {
            Expr values = loadDequantized(b, gather.getInput().getType(),
                                          lowering.buffers(gather.getInput()),
                                          coordsBeforeGather(gather, lowering,
                                                             gather.getAxis(),
                                                             coords, mask),
                                          mask);
            return convertValues(values, b.getF32Type(), target.element);
          });
  return success();
}

} // namespace lowp
