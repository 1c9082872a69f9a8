//===- Constants.cpp - Constant and empty tensors -------------------------===//

#include "../Common/Diagnostics.h"
#include "../Ops.h"
#include "Views.h"

using namespace mlir;
using namespace lowp::tile;

namespace lowp {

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

} // namespace lowp
