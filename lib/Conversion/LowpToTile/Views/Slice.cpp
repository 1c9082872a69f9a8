//===- Slice.cpp - Slices and transposes, as pointers and strides ---------===//

#include "../Common/Blocks.h"
#include "../Ops.h"
#include "Views.h"

using namespace mlir;
using namespace lowp::tile;

namespace lowp {

//===----------------------------------------------------------------------===//
// Slices
//===----------------------------------------------------------------------===//

Buffer sliceBuffer(Builder &b, const Buffer &source, ArrayRef<Expr> offsets,
                   ArrayRef<Expr> sizes) {
  int64_t pack = source.packSize();
  // Strides may be negative, which `/` does not take.
  Expr packs = b(b.createOrFold<arith::DivSIOp>(offsetOf(b, source, offsets),
                                                b.i64(pack)));
  Buffer view = source;
  Expr bytes = packs * (pack * source.bits / 8);
  // The address 1 stands for an unknown one, and must stay misaligned.
  if (source.bits <= 8 && bytes.constant().value_or(1) % 2 != 0)
    bytes = select(equal(b(host::AddressOp::create(b, source.pointer)), 1),
                   b.i64(0), bytes);
  view.pointer = b.advance(source.pointer, bytes);
  view.sizes.assign(sizes.begin(), sizes.end());
  return view;
}

/// Every `steps[d]`th element along each axis `d`, without the `dropped` axes.
static void defineSlice(FunctionLowering &lowering, Value value,
                        const Buffer &source, ArrayRef<Expr> offsets,
                        ArrayRef<Expr> sizes, ArrayRef<Expr> steps,
                        const llvm::SmallBitVector &dropped) {
  Builder &b = lowering.run();
  Buffer view = sliceBuffer(b, source, offsets, {});
  view.strides.clear();
  for (unsigned axis : llvm::seq(source.rank()))
    if (!dropped[axis]) {
      view.sizes.push_back(sizes[axis]);
      view.strides.push_back(source.strides[axis] * steps[axis]);
    }

  int64_t pack = source.packSize();
  bool onByte = llvm::all_of(offsets, [&](Expr offset) {
    return pack == 1 || offset.constant().value_or(1) % pack == 0;
  });
  Expr fits =
      onByte ? b.i1(true) : equal(offsetOf(b, source, offsets) & (pack - 1), 0);
  defineViewOrCopy(
      lowering, value, view, fits, "slice", "its first element starts a byte",
      [&](Coords coords, Expr mask) {
        Exprs from(offsets);
        for (unsigned axis : llvm::seq(source.rank()))
          if (!dropped[axis])
            from[axis] = coords.consume_front() * steps[axis] + offsets[axis];
        return loadValues(b, source, from, mask);
      });
}

static void requireInside(Operation *op, size_t axis, Expr offset, Expr size,
                          Expr step, Expr whole) {
  auto inRange = [](Expr n, Expr end) { return (n >= 0) & (n <= end); };
  Expr limit = whole.getBuilder().i64(INT32_MAX);
  Expr last = offset + (size - 1) * step;
  require(inRange(offset, whole) & inRange(size, limit) &
              inRange(step + limit, limit * 2) &
              (equal(size, 0) | ((offset < whole) & inRange(last, whole - 1))),
          op->getName().getStringRef() +
              " takes {0} elements from {1} on, but axis " + Twine(axis) +
              " has {2}",
          {size, offset, whole});
}

LogicalResult lower(tensor::ExtractSliceOp op, FunctionLowering &lowering) {
  Buffer source = lowering.buffer(op.getSource());
  Exprs offsets = hostIntegers(op.getMixedOffsets(), lowering);
  Exprs sizes = hostIntegers(op.getMixedSizes(), lowering);
  Exprs steps = hostIntegers(op.getMixedStrides(), lowering);
  for (unsigned axis : llvm::seq(source.rank()))
    requireInside(op, axis, offsets[axis], sizes[axis], steps[axis],
                  source.sizes[axis]);
  defineSlice(lowering, op, source, offsets, sizes, steps, op.getDroppedDims());
  return success();
}

LogicalResult lower(SliceOp op, FunctionLowering &lowering) {
  Builder &b = lowering.run();
  QTensorType type = op.getType();
  Buffers parts = lowering.buffers(op.getInput());
  Exprs offsets = hostIntegers(op.getMixedOffsets(), lowering);
  Exprs sizes = hostIntegers(op.getMixedSizes(), lowering);
  for (auto [axis, offset, block] : llvm::enumerate(offsets, type.getBlock())) {
    requireInside(op, axis, offset, sizes[axis], b.i64(1),
                  parts.front().sizes[axis]);
    if (block > 1)
      require(equal(offset % block, 0),
              "lowp.slice starts at {0} on axis " + Twine(axis) +
                  ", inside a block of " + Twine(block),
              {offset});
  }
  for (auto [part, source] : llvm::zip_equal(type.getParts(), parts)) {
    SmallVector<int64_t> block = getPartBlock(type, part.role);
    defineSlice(lowering, op, source, partCoords(b, block, offsets),
                countBlocks(b, sizes, block), Exprs(source.rank(), b.i64(1)),
                llvm::SmallBitVector(source.rank()));
  }
  return success();
}

//===----------------------------------------------------------------------===//
// Transposes and broadcasts
//===----------------------------------------------------------------------===//

/// Axis `d` of the view is axis `order[d]` of `source`.
static Buffer transposeBuffer(const Buffer &source, ArrayRef<int64_t> order) {
  Buffer view = source;
  for (auto [axis, from] : llvm::enumerate(order)) {
    view.sizes[axis] = source.sizes[from];
    view.strides[axis] = source.strides[from];
  }
  return view;
}

LogicalResult lower(TransposeOp op, FunctionLowering &lowering) {
  QTensorType type = op.getInput().getType();
  ArrayRef<int64_t> globalAxes = type.getGlobalAxes();
  SmallVector<int64_t> globalOrder;
  for (int64_t axis : op.getPermutation())
    if (const auto *at = llvm::find(globalAxes, axis); at != globalAxes.end())
      globalOrder.push_back(at - globalAxes.begin());
  for (auto [part, source] :
       llvm::zip_equal(type.getParts(), lowering.buffers(op.getInput())))
    lowering.defineAlias(op,
                         transposeBuffer(source, part.role == PartRole::Global
                                                     ? globalOrder
                                                     : op.getPermutation()));
  return success();
}

std::optional<LogicalResult> lowerRearrangement(linalg::GenericOp op,
                                                FunctionLowering &lowering) {
  if (op.getNumDpsInputs() != 1 || op.getNumResults() != 1 ||
      op.getNumReductionLoops() != 0 || op.isScalar(op.getDpsInputOperand(0)) ||
      isReturned(op.getResult(0)) ||
      op.getBody()->getTerminator()->getOperand(0) !=
          op.getBody()->getArgument(0))
    return std::nullopt;
  SmallVector<AffineMap> maps = op.getIndexingMapsArray();
  if (!maps[0].isProjectedPermutation() || !maps[1].isPermutation())
    return std::nullopt;
  Buffer source = lowering.buffer(op.getInputs()[0]), view = source;
  view.sizes = lowering.buffer(op.getOutputs()[0]).sizes;
  view.strides.assign(view.rank(), lowering.run().i64(0));
  for (auto [from, loop] : llvm::enumerate(maps[0].getResults())) {
    unsigned axis = *maps[1].getResultPosition(loop);
    view.strides[axis] = source.strides[from];
    view.sizes[axis] = requireEqual(
        source.sizes[from], view.sizes[axis],
        "the input of a transpose or broadcast has size {0} along axis " +
            Twine(from) + ", but the result needs {1}");
  }
  lowering.defineAlias(op.getResult(0), view);
  return success();
}

} // namespace lowp
