//===- Concat.cpp - Joining tensors along an axis -------------------------===//

#include "../Common/Blocks.h"
#include "../Common/Diagnostics.h"
#include "../Ops.h"
#include "Views.h"

using namespace mlir;
using namespace lowp::tile;

namespace lowp {

/// One kernel reads all inputs, and its parameters are limited to 4 KiB.
static constexpr size_t kMaxConcatInputs = 32;

namespace {
/// Where the inputs of a concat lie in its result.
struct Joining {
  Joining(Operation *op, unsigned axis, FunctionLowering &lowering);

  unsigned axis;
  Exprs sizes;
  /// Of each input, then the end of the last.
  Exprs starts;
};

/// One part of an input, and its `getPartBlock`.
struct JoinedPart {
  Buffer buffer;
  SmallVector<int64_t> block;
};
} // namespace

Joining::Joining(Operation *op, unsigned axis, FunctionLowering &lowering)
    : axis(axis), sizes(lowering.buffer(op->getOperand(0)).sizes),
      starts{lowering.run().i64(0)} {
  StringRef name = op->getName().getStringRef();
  for (Value input : op->getOperands()) {
    Exprs own = lowering.buffer(input).sizes;
    starts.push_back(starts.back() + own[axis]);
    for (auto [other, size] : llvm::enumerate(sizes))
      if (other != axis)
        size = requireEqual(size, own[other],
                            name + " joins sizes {0} and {1} of axis " +
                                Twine(other) + ", which must be equal");
  }
  sizes[axis] = starts.back();
  require(sizes[axis] <= INT32_MAX,
          name + " makes an axis of 2^31 elements or more");
}

/// Each element of `target` is that of the input which holds the first element
/// of its block. Inputs of 4 or 6 bits may meet inside a byte.
static void emitConcat(FunctionLowering &lowering, const Joining &joining,
                       ArrayRef<JoinedPart> inputs, const JoinedPart &target) {
  Builder &b = lowering.run();
  auto compute = [&](Coords coords, Expr mask) {
    Exprs first = firstElementOf(b, target.block, coords);
    Expr along = first[joining.axis], values;
    for (auto [index, input] : llvm::enumerate(inputs)) {
      Expr start = joining.starts[index].i32();
      Expr inside =
          mask & (along >= start) & (along < joining.starts[index + 1].i32());
      first[joining.axis] = along - start;
      Expr own = loadValues(b, input.buffer, partCoords(b, input.block, first),
                            inside);
      values = values ? select(inside, own, values) : own;
    }
    return values;
  };
  // LLVM keeps each load's address until all have started.
  constexpr size_t kMostInFlight = 8;
  bool isLong = lowering.target().isAmd() && inputs.size() > kMostInFlight;
  emitMap(b, lowering.kernelName("concat"), target.buffer, compute,
          isLong ? MapRuns::Rarely : MapRuns::Often);
}

static LogicalResult checkConcatInputs(Operation *op) {
  if (op->getNumOperands() <= kMaxConcatInputs)
    return success();
  return refuse(op->getLoc(),
                "this concat copies " + Twine(op->getNumOperands()) +
                    " inputs, above the limit of " + Twine(kMaxConcatInputs),
                "join them in several steps");
}

LogicalResult lower(ConcatOp op, FunctionLowering &lowering) {
  if (failed(checkConcatInputs(op)))
    return failure();
  if (!isReturned(op))
    emitRemark(op.getLoc())
        << "the inputs are copied, which costs a launch for each part; they "
           "are read in place if the only user is a dequantize, or an einsum "
           "in which this axis is free";
  QTensorType type = op.getType();
  Joining joining(op, op.getAxis(), lowering);
  int64_t step = type.getBlock()[joining.axis];
  for (Expr start : ArrayRef(joining.starts).drop_back())
    require(equal(start % step, 0),
            "an input of lowp.concat starts at {0}, inside a block of " +
                Twine(step),
            {start});

  for (auto [index, part] : llvm::enumerate(type.getParts())) {
    SmallVector<JoinedPart, 2> inputs;
    for (Value input : op.getInputs())
      inputs.push_back(
          {lowering.buffers(input)[index],
           getPartBlock(cast<QTensorType>(input.getType()), part.role)});
    SmallVector<int64_t> block = getPartBlock(type, part.role);
    Buffer target = lowering.defineResult(
        op, countBlocks(lowering.run(), joining.sizes, block));
    emitConcat(lowering, joining, inputs, {target, block});
  }
  return success();
}

//===----------------------------------------------------------------------===//
// tensor.concat
//===----------------------------------------------------------------------===//

/// The window of `whole` in which input `index` of a concat lies.
static Buffer windowOf(Builder &b, tensor::ConcatOp op, unsigned index,
                       const Buffer &whole, ArrayRef<Expr> sizes) {
  int64_t start = 0;
  for (Value earlier : op.getInputs().take_front(index))
    start += getTensorShape(earlier.getType())[op.getDim()];
  Exprs offsets(whole.rank());
  offsets[op.getDim()] = b.i64(start);
  for (auto [axis, size] : llvm::enumerate(sizes))
    if (axis != op.getDim())
      requireEqual(whole.sizes[axis], size,
                   "tensor.concat joins sizes {0} and {1} of axis " +
                       Twine(axis) + ", which must be equal");
  return sliceBuffer(b, whole, offsets, sizes);
}

std::optional<Buffer> FunctionLowering::placeInConcat(Value value,
                                                      ArrayRef<Expr> sizes) {
  for (OpOperand &use : value.getUses()) {
    auto op = dyn_cast<tensor::ConcatOp>(use.getOwner());
    if (!op || op.getType().getElementTypeBitWidth() < 8)
      continue;
    int64_t total = tensor::ConcatOp::inferResultType(op.getDim(),
                                                      op.getInputs().getTypes())
                        .getDimSize(op.getDim());
    if (ShapedType::isDynamic(total) || total > INT32_MAX)
      continue;
    if (!isDefined(op)) {
      Exprs whole(sizes);
      whole[op.getDim()] = runBuilder.i64(total);
      defineResult(op, whole);
    }
    placed.insert(&use);
    return windowOf(runBuilder, op, use.getOperandNumber(), buffer(op), sizes);
  }
  return std::nullopt;
}

LogicalResult lower(tensor::ConcatOp op, FunctionLowering &lowering) {
  Builder &b = lowering.run();
  if (lowering.isDefined(op)) {
    for (OpOperand &use : op->getOpOperands()) {
      if (lowering.isPlaced(use))
        continue;
      Buffer source = lowering.buffer(use.get());
      emitCopy(b, lowering.kernelName("concat"), source,
               windowOf(b, op, use.getOperandNumber(), lowering.buffer(op),
                        source.sizes));
    }
    return success();
  }
  if (failed(checkConcatInputs(op)))
    return failure();
  Joining joining(op, op.getDim(), lowering);
  SmallVector<int64_t> block(op.getRank(), 1);
  SmallVector<JoinedPart, 2> inputs;
  for (Value input : op.getInputs())
    inputs.push_back({lowering.buffer(input), block});
  emitConcat(lowering, joining, inputs,
             {lowering.defineResult(op, joining.sizes), block});
  return success();
}

} // namespace lowp
