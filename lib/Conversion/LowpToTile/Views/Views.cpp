//===- Views.cpp - Constants, sizes and other names for a tensor ----------===//

#include "Views.h"
#include "../Common/Blocks.h"

#include "mlir/Dialect/ControlFlow/IR/ControlFlowOps.h"
#include "mlir/IR/Matchers.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace lowp::tile;

namespace lowp {

//===----------------------------------------------------------------------===//
// Constants
//===----------------------------------------------------------------------===//

int64_t plainBits(Type element) {
  return element.isInteger(1) ? 8 : element.getIntOrFloatBitWidth();
}

/// Lays out elements of 8 bits or fewer as `Buffer::dense` does.
static DenseElementsAttr toBytes(DenseElementsAttr value) {
  Type element = value.getElementType();
  int64_t bits = plainBits(element);
  if (element.getIntOrFloatBitWidth() == 8)
    return value.bitcast(computeType(element))
        .reshape(RankedTensorType::get({value.size()}, computeType(element)));
  int64_t row =
      value.getType().getRank() == 0 ? 1 : value.getType().getShape().back();
  int64_t rowBytes =
      llvm::divideCeil(row, packSizeOf(bits)) * packSizeOf(bits) * bits / 8;
  SmallVector<uint8_t> bytes(value.size() / row * rowBytes);
  DenseElementsAttr codes = value.bitcast(computeType(element));
  for (auto [index, code] : llvm::enumerate(codes.getValues<APInt>())) {
    size_t bit = index / row * rowBytes * 8 + index % row * bits;
    uint64_t placed = code.getZExtValue() << bit % 8;
    for (size_t byte = bit / 8; placed != 0; placed >>= 8)
      bytes[byte++] |= placed;
  }
  return DenseElementsAttr::get(
      RankedTensorType::get({static_cast<int64_t>(bytes.size())},
                            IntegerType::get(value.getContext(), 8)),
      ArrayRef(bytes));
}

static Expr placeConstant(Builder &b, DenseElementsAttr value) {
  if (value.getElementType().getIntOrFloatBitWidth() <= 8)
    value = toBytes(value);
  return b(host::ConstantOp::create(b, cast<ElementsAttr>(value)));
}

/// A tensor whose elements are all the same one in memory.
static Buffer splatBuffer(Builder &b, TypedAttr element, const Exprs &sizes) {
  Type type = element.getType();
  auto value = DenseElementsAttr::get(RankedTensorType::get({1}, type),
                                      Attribute(element));
  return {placeConstant(b, value), type, plainBits(type), sizes,
          Exprs(sizes.size(), b.i64(0))};
}

Buffer constantBuffer(Builder &b, DenseElementsAttr value) {
  Exprs sizes = staticSizesOf(b, value.getType());
  Type element = value.getElementType();
  if (value.empty())
    return splatBuffer(b, b.getZeroAttr(element), sizes);
  if (value.isSplat())
    return splatBuffer(b, cast<TypedAttr>(value.getSplatValue<Attribute>()),
                       sizes);
  return Buffer::dense(placeConstant(b, value), element, plainBits(element),
                       sizes);
}

LogicalResult lower(arith::ConstantOp op, FunctionLowering &lowering) {
  Builder &b = lowering.run();
  auto type = dyn_cast<RankedTensorType>(op.getType());
  if (!type)
    return lowerHostArithmetic(op, lowering);
  auto value = dyn_cast<DenseIntOrFPElementsAttr>(op.getValue());
  if (!value)
    return refuse(op.getLoc(), "this constant is not written as dense<...>",
                  "pass it as an argument");
  lowering.defineAlias(op, constantBuffer(b, value));
  return success();
}

/// The elements are unspecified, and zeros cost no memory.
LogicalResult lower(tensor::EmptyOp op, FunctionLowering &lowering) {
  Builder &b = lowering.run();
  RankedTensorType type = op.getType();
  Exprs sizes;
  for (auto [axis, known] : llvm::enumerate(type.getShape())) {
    Expr size = ShapedType::isStatic(known)
                    ? b.i64(known)
                    : lowering.scalar(op.getDynamicSize(axis));
    // The size of another tensor is in range already.
    if (!Value(size).getDefiningOp<host::ArgumentOp>())
      require((size >= 0) & (size <= INT32_MAX),
              "tensor.empty has size {0} along axis " + Twine(axis) +
                  ", but a size must be from 0 to 2^31 - 1",
              {size});
    sizes.push_back(size);
  }
  lowering.defineAlias(
      op, splatBuffer(b, b.getZeroAttr(type.getElementType()), sizes));
  return success();
}

//===----------------------------------------------------------------------===//
// Aliases
//===----------------------------------------------------------------------===//

LogicalResult lower(tensor::CastOp op, FunctionLowering &lowering) {
  lowering.defineAlias(op, lowering.buffer(op.getSource()));
  return success();
}

LogicalResult lower(tensor::BitcastOp op, FunctionLowering &lowering) {
  Buffer source = lowering.buffer(op.getSource()), view = source;
  view.element = op.getType().getElementType();
  Builder &b = lowering.run();
  // A 4-bit zero point has a byte to itself, which is extended by its sign.
  view.bits = plainBits(view.element);
  defineViewOrCopy(lowering, op, view, b.i1(source.bits == view.bits),
                   "bitcast", "its elements are packed",
                   [&](Coords coords, Expr mask) {
                     return loadValues(b, source, coords, mask);
                   });
  return success();
}

LogicalResult lower(AssembleOp op, FunctionLowering &lowering) {
  Buffers parts;
  for (Value part : op.getParts())
    parts.push_back(lowering.buffer(part));
  requireBlockCounts(op.getType(), parts, "lowp.assemble");
  for (const Buffer &part : parts)
    lowering.defineAlias(op, part);
  return success();
}

LogicalResult lower(DisassembleOp op, FunctionLowering &lowering) {
  for (auto [result, part] :
       llvm::zip_equal(op.getParts(), lowering.buffers(op.getInput())))
    lowering.defineAlias(result, part);
  return success();
}

//===----------------------------------------------------------------------===//
// What the shape ops share
//===----------------------------------------------------------------------===//

bool isReturned(Value value) {
  return llvm::any_of(value.getUsers(), llvm::IsaPred<func::ReturnOp>);
}

Exprs hostIntegers(ArrayRef<OpFoldResult> list, FunctionLowering &lowering) {
  return llvm::map_to_vector(list, [&](OpFoldResult entry) {
    std::optional<int64_t> known = getConstantIntValue(entry);
    return known ? lowering.run().i64(*known)
                 : lowering.scalar(cast<Value>(entry));
  });
}

Exprs partSizes(Builder &b, ArrayRef<int64_t> block, ArrayRef<Expr> sizes) {
  Exprs result;
  for (auto [count, size] : llvm::zip_equal(block, sizes))
    if (count == QTensorType::kWholeAxis)
      result.push_back(b.i64(1));
    else if (count != kAbsentAxis)
      result.push_back(ceilDiv(size, std::min<int64_t>(count, INT32_MAX)));
  return result;
}

Exprs partCoords(Builder &b, ArrayRef<int64_t> block, Coords coords) {
  Exprs result;
  for (auto [count, coord] : llvm::zip_equal(block, coords))
    if (count == QTensorType::kWholeAxis)
      result.push_back(b.i32(0));
    else if (count != kAbsentAxis)
      result.push_back(coord / std::min<int64_t>(count, INT32_MAX));
  return result;
}

Exprs firstElementOf(Builder &b, ArrayRef<int64_t> block, Coords coords) {
  return llvm::map_to_vector(block, [&](int64_t count) {
    Expr coord = count == kAbsentAxis ? Expr() : coords.consume_front();
    return coord ? coord.i32() * std::clamp<int64_t>(count, 0, INT32_MAX)
                 : b.i32(0);
  });
}

void defineViewOrCopy(FunctionLowering &lowering, Value value, Buffer view,
                      Expr fits, StringRef job, StringRef condition,
                      function_ref<Expr(Coords, Expr)> compute) {
  Builder &b = lowering.run();
  if (fits.constant() == 1)
    return lowering.defineAlias(value, view);
  // The caller's buffer takes a copy in any case.
  if (isReturned(value))
    return emitMap(b, lowering.kernelName(job),
                   lowering.defineResult(value, view.sizes), compute);
  auto describe = [](const Buffer &buffer) {
    Exprs values = buffer.strides;
    values.push_back(buffer.pointer);
    return values;
  };
  auto copy = [&] {
    host::NoteOp::create(b,
                         ("a " + job +
                          " is copied, which costs a launch; it is read in "
                          "place if " +
                          condition)
                             .str(),
                         ValueRange());
    Buffer target = lowering.allocate(view.element, view.bits, view.sizes);
    emitMap(b, lowering.kernelName(job), target, compute);
    return describe(target);
  };
  Exprs chosen = b.choose(fits, [&] { return describe(view); }, copy);
  view.pointer = chosen.pop_back_val();
  view.strides = chosen;
  lowering.defineAlias(value, view);
}

//===----------------------------------------------------------------------===//
// Scalars
//===----------------------------------------------------------------------===//

LogicalResult lower(tensor::DimOp op, FunctionLowering &lowering) {
  Exprs sizes = lowering.buffer(op.getSource()).sizes;
  int64_t axis = lowering.scalar(op.getIndex()).constant().value_or(-1);
  if (axis < 0 || axis >= std::ssize(sizes))
    return emitError(op.getLoc())
           << "tensor.dim needs a constant axis below the tensor's rank, "
           << sizes.size();
  lowering.defineScalar(op, sizes[axis]);
  return success();
}

LogicalResult lower(DimOp op, FunctionLowering &lowering) {
  lowering.defineScalar(op, lowering.buffer(op.getInput()).sizes[op.getAxis()]);
  return success();
}

bool isHostArithmetic(Operation *op) {
  auto fitsHost = [](Type type) { return type.isIntOrIndex() || type.isF32(); };
  return isa_and_present<arith::ArithDialect>(op->getDialect()) &&
         !isa<arith::CeilDivSIOp, arith::CeilDivUIOp, arith::FloorDivSIOp,
              arith::RemFOp>(op) &&
         llvm::all_of(op->getOperandTypes(), fitsHost) &&
         llvm::all_of(op->getResultTypes(), fitsHost);
}

LogicalResult lowerHostArithmetic(Operation *op, FunctionLowering &lowering) {
  Exprs operands;
  for (Value operand : op->getOperands())
    operands.push_back(lowering.scalar(operand));
  // The host would trap where a kernel merely gives some value.
  if (isa<arith::DivSIOp, arith::DivUIOp, arith::RemSIOp, arith::RemUIOp>(op))
    require(operands[1] > 0,
            op->getName().getStringRef() +
                " on scalars needs a positive divisor, but has {0}",
            {operands[1]});
  for (auto [result, value] : llvm::zip_equal(
           op->getResults(), emitArithmetic(lowering.run(), op, operands)))
    lowering.defineScalar(result, value);
  return success();
}

std::optional<LogicalResult> lowerView(Operation *op,
                                       FunctionLowering &lowering) {
  return llvm::TypeSwitch<Operation *, std::optional<LogicalResult>>(op)
      .Case<arith::ConstantOp, tensor::EmptyOp, tensor::CastOp, tensor::DimOp,
            tensor::BitcastOp, tensor::ExpandShapeOp, tensor::CollapseShapeOp,
            tensor::ExtractSliceOp, tensor::ConcatOp, DimOp, AssembleOp,
            DisassembleOp, SliceOp, ReshapeOp, TransposeOp, ConcatOp, GatherOp>(
          [&](auto op) { return lower(op, lowering); })
      .Case([&](linalg::GenericOp op) {
        return lowerRearrangement(op, lowering);
      })
      .Case([&](cf::AssertOp op) {
        require(lowering.scalar(op.getArg()), op.getMsg());
        return success();
      })
      .Case([&](DequantizeOp op) { return lowerGathered(op, lowering); })
      .Default(std::nullopt);
}

} // namespace lowp
