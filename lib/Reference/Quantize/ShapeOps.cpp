//===- ShapeOps.cpp - Moving a qtensor's elements -------------------------===//
//
// Each op says only where an element of its result comes from. A block takes
// the scale of its first element.
//
//===----------------------------------------------------------------------===//

#include "ShapeOps.h"

#include "lowp/Dialect/Lowp/IR/ShapeOps.h"
#include "llvm/ADT/TypeSwitch.h"

#include <cstring>

using namespace mlir;
using namespace lowp;
using namespace lowp::reference;

using Point = SmallVector<int64_t>;

/// Turns a result's coordinates into an operand's, and says which operand.
using Origin = function_ref<size_t(Point &)>;

static FailureOr<Parts> createParts(Operation *op, ArrayRef<int64_t> shape) {
  auto type = cast<QTensorType>(op->getResult(0).getType());
  if (failed(verifyCompatibleShape(shape, type.getShape())))
    return op->emitOpError() << "gives the shape " << formatList(shape)
                             << " at run time, which is not a " << type;
  Parts parts;
  for (const Part &part : type.getParts()) {
    llvm::Expected<Tensor> tensor = Tensor::create(
        part.type.getElementType(), getPartShape(type, part.role, shape));
    if (!tensor)
      return op->emitOpError() << toString(tensor.takeError());
    parts.push_back(*tensor);
  }
  return parts;
}

static FailureOr<Parts> moveElements(Operation *op, ArrayRef<Parts> operands,
                                     ArrayRef<int64_t> shape, Origin origin) {
  FailureOr<Parts> result = createParts(op, shape);
  if (failed(result))
    return failure();
  auto type = cast<QTensorType>(op->getResult(0).getType());
  for (auto [index, part, target] : llvm::enumerate(type.getParts(), *result)) {
    Point targetBlock = getPartBlock(type, part.role);
    SmallVector<Point> blocks;
    for (Type operand : op->getOperandTypes())
      if (auto quantized = dyn_cast<QTensorType>(operand))
        blocks.push_back(getPartBlock(quantized, part.role));
    size_t bytes = target.getElementBytes();
    for (int64_t to = 0; to < target.size(); ++to) {
      Point point, coordinates = getCoordinates(to, target.getShape());
      ArrayRef<int64_t> rest = coordinates;
      for (int64_t block : targetBlock)
        point.push_back(block == kAbsentAxis ? 0
                                             : rest.consume_front() * block);
      size_t operand = origin(point);
      const Tensor &source = operands[operand][index];
      rest = source.getShape();
      int64_t from = 0;
      for (auto [at, block] : llvm::zip_equal(point, blocks[operand]))
        if (block != kAbsentAxis)
          from = from * rest.consume_front() + findBlock(at, block);
      std::memcpy(target.data() + to * bytes, source.data() + from * bytes,
                  bytes);
    }
  }
  return result;
}

/// Fills the dynamic entries of `list` from the front of `scalars`.
static Point fillDynamic(ArrayRef<int64_t> list, ArrayRef<Parts> &scalars) {
  return llvm::map_to_vector(list, [&](int64_t entry) {
    return ShapedType::isStatic(entry)
               ? entry
               : static_cast<int64_t>(scalars.consume_front().front().get(0));
  });
}

LogicalResult reference::checkSliceAxis(Operation *op, size_t axis,
                                        int64_t offset, int64_t size,
                                        int64_t step, int64_t whole) {
  int64_t reach = 0;
  if (offset >= 0 && offset <= whole && size == 0)
    return success();
  if (offset >= 0 && offset < whole && size > 0 &&
      !llvm::MulOverflow(size - 1, step, reach) && reach >= -offset &&
      reach < whole - offset)
    return success();
  return op->emitOpError() << "takes " << size << " elements from " << offset
                           << " on, but axis " << axis << " has " << whole;
}

static FailureOr<Parts> evaluate(SliceOp op, ArrayRef<Parts> operands) {
  ArrayRef<Parts> scalars = operands.drop_front();
  Point offsets = fillDynamic(op.getStaticOffsets(), scalars);
  Point sizes = fillDynamic(op.getStaticSizes(), scalars);
  for (auto [axis, offset, size, whole, block] :
       llvm::enumerate(offsets, sizes, operands[0][0].getShape(),
                       op.getType().getBlock())) {
    if (failed(checkSliceAxis(op, axis, offset, size, 1, whole)))
      return failure();
    if (block != QTensorType::kWholeAxis && offset % block != 0)
      return op.emitOpError() << "starts at " << offset << " on axis " << axis
                              << ", inside a block of " << block;
  }
  return moveElements(op, operands, sizes, [&](Point &point) {
    for (auto [at, offset] : llvm::zip_equal(point, offsets))
      at += offset;
    return 0;
  });
}

static FailureOr<Parts> evaluate(ReshapeOp op, ArrayRef<Parts> operands) {
  ArrayRef<Parts> scalars = operands.drop_front();
  ArrayRef<int64_t> from = operands[0][0].getShape();
  Point to(op.getType().getShape());
  if (!scalars.empty())
    to = fillDynamic(to, scalars);
  auto product = [](ArrayRef<int64_t> shape, ArrayRef<int64_t> axes) {
    uint64_t count = 1;
    for (int64_t axis : axes)
      if (ShapedType::isStatic(shape[axis]))
        count = llvm::SaturatingMultiply<uint64_t>(count, shape[axis]);
    return count;
  };
  for (const ReshapeGroup &group : groupReshapeAxes(op)) {
    uint64_t count = product(from, group.from);
    for (int64_t axis : group.to)
      if (ShapedType::isDynamic(to[axis]) && op.getSizes().empty())
        to[axis] = static_cast<int64_t>(count / product(to, group.to));
    if (count != product(to, group.to) ||
        llvm::any_of(group.to, [&](int64_t axis) { return to[axis] < 0; }))
      return op.emitOpError()
             << "cannot turn axes " << formatList(group.from)
             << " of the shape " << formatList(from) << " into axes "
             << formatList(group.to) << " of the shape " << formatList(to);
  }
  FailureOr<Parts> result = createParts(op, to);
  if (failed(result))
    return failure();
  for (auto [source, target] : llvm::zip_equal(operands[0], *result)) {
    assert(source.size() == target.size() && "reshape_c4 keeps the blocks");
    std::copy_n(source.data(), source.size() * source.getElementBytes(),
                target.data());
  }
  return result;
}

static FailureOr<Parts> evaluate(TransposeOp op, ArrayRef<Parts> operands) {
  ArrayRef<int64_t> order = op.getPermutation();
  Point shape;
  for (int64_t axis : order)
    shape.push_back(operands[0][0].getShape()[axis]);
  return moveElements(op, operands, shape, [&](Point &point) {
    Point moved = point;
    for (auto [at, axis] : llvm::zip_equal(moved, order))
      point[axis] = at;
    return 0;
  });
}

FailureOr<Point> reference::joinShapes(Operation *op, size_t axis,
                                       ArrayRef<ArrayRef<int64_t>> shapes) {
  Point joined(shapes.front());
  for (ArrayRef<int64_t> shape : shapes.drop_front())
    for (auto [other, size] : llvm::enumerate(shape))
      if (other == axis ? llvm::AddOverflow(joined[axis], size, joined[axis])
                        : size != joined[other])
        return op->emitOpError()
               << "cannot join the shapes " << formatList(shapes.front())
               << " and " << formatList(shape) << " along axis " << axis;
  return joined;
}

static FailureOr<Parts> evaluate(ConcatOp op, ArrayRef<Parts> operands) {
  size_t axis = op.getAxis();
  SmallVector<ArrayRef<int64_t>> shapes = getShapes(operands);
  FailureOr<Point> shape = joinShapes(op, axis, shapes);
  if (failed(shape))
    return failure();
  int64_t block = op.getType().getBlock()[axis];
  for (ArrayRef<int64_t> input : ArrayRef(shapes).drop_back())
    if (input[axis] % block != 0)
      return op.emitOpError() << "has an input of size " << input[axis]
                              << ", which ends inside a block of " << block;
  return moveElements(op, operands, *shape, [&](Point &point) {
    size_t input = 0;
    while (point[axis] >= shapes[input][axis])
      point[axis] -= shapes[input++][axis];
    return input;
  });
}

static FailureOr<Parts> evaluate(GatherOp op, ArrayRef<Parts> operands) {
  size_t axis = op.getAxis();
  const Tensor &indices = operands[1].front();
  ArrayRef<int64_t> picks = indices.getShape();
  Point shape(operands[0][0].getShape());
  auto last = static_cast<double>(shape[axis] - 1);
  if (last < 0 && indices.size() > 0)
    return op.emitOpError() << "picks from an empty axis";
  shape.insert(shape.erase(shape.begin() + axis), picks.begin(), picks.end());
  return moveElements(op, operands, shape, [&](Point &point) {
    int64_t position = 0;
    for (int64_t size : picks) {
      position = position * size + point[axis];
      point.erase(point.begin() + axis);
    }
    // A scale for the whole axis remains even if nothing is picked.
    double index =
        indices.size() == 0 ? 0 : std::clamp(indices.get(position), 0.0, last);
    point.insert(point.begin() + axis, static_cast<int64_t>(index));
    return 0;
  });
}

FailureOr<Parts> reference::evaluateShapeOp(Operation *op,
                                            ArrayRef<Parts> operands) {
  return llvm::TypeSwitch<Operation *, FailureOr<Parts>>(op)
      .Case<SliceOp, ReshapeOp, TransposeOp, ConcatOp, GatherOp>(
          [&](auto op) { return evaluate(op, operands); });
}
