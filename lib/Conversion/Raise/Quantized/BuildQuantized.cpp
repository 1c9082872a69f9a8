//===- BuildQuantized.cpp - From codes and scales to a qtensor ------------===//

#include "../Elements/Generics.h"
#include "Dequantized.h"

#include "lowp/Dialect/Lowp/IR/LowpDialect.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"

using namespace mlir;

namespace lowp::raising {

Blocks findBlocks(Space &space, ArrayRef<Digits> axes,
                  ArrayRef<Digit> dependence) {
  Blocks blocks;
  Digits varying = space.split(dependence);
  for (const Digits &axis : axes) {
    Digits digits = space.split(axis);
    size_t outer = digits.size();
    while (outer > 0 && !llvm::is_contained(varying, digits[outer - 1]))
      --outer;
    auto blockSize = [&] {
      return space.sizeOf(ArrayRef(digits).drop_front(outer)).staticSize();
    };
    while (outer > 0 && blockSize() < 1)
      ++outer;
    blocks.sizes.push_back(
        outer == 0 && !digits.empty() ? QTensorType::kWholeAxis : blockSize());
    blocks.index.emplace_back(ArrayRef(digits).take_front(outer));
  }
  return blocks;
}

Digits findScaleDigits(Space &space, const Dequantized &value) {
  Digits digits;
  SmallVector<Node *> nodes = {value.zero, value.offset};
  nodes.append(value.scales);
  for (Node *node : nodes)
    if (node)
      digits.append(space.dependenceOf(node));
  return space.split(digits);
}

/// A constant with these axes, if their sizes are static.
static Value buildSplat(Space &space, Builder &b, TypedAttr number,
                        ArrayRef<Digits> axes) {
  SmallVector<int64_t> shape = staticSizes(space.shapeOf(axes));
  if (!ShapedType::isStaticShape(shape))
    return {};
  return arith::ConstantOp::create(
      b, DenseElementsAttr::get(RankedTensorType::get(shape, number.getType()),
                                number));
}

static Value convertToF32(Builder &b, ValueRange elements) {
  return convertFloat(b, elements[0], b.getF32Type());
}

Value buildFloatPart(Space &space, Builder &b, Node *node,
                     ArrayRef<Digits> axes) {
  if (!isScaleType(node->type) && !isNarrowScale(node->type))
    return space.emit(b, node, axes, b.getF32Type(), convertToF32);
  if (std::optional<double> number = space.numberOf(node);
      number && isScaleType(node->type))
    if (Value splat =
            buildSplat(space, b, b.getFloatAttr(node->type, *number), axes))
      return splat;
  return space.emit(b, node, axes);
}

Value buildWholePart(Space &space, Builder &b, const Whole &whole, Type type,
                     ArrayRef<Digits> axes, int64_t shift) {
  unsigned width = type.getIntOrFloatBitWidth();
  Type signless = b.getIntegerType(width);
  if (whole.min == whole.max && type.isInteger())
    if (Value splat = buildSplat(
            space, b,
            IntegerAttr::get(type,
                             APInt(64, whole.min - shift, true).trunc(width)),
            axes))
      return splat;
  Node *node = whole.node;
  // `arith` takes only signless integers.
  if (node->isLoad() && node->type.isInteger() &&
      !node->type.isSignlessInteger() && node->type != type)
    node = space.load(
        bitcastElements(b, node->value,
                        b.getIntegerType(node->type.getIntOrFloatBitWidth())),
        node->index);
  if (node->type.isInteger(width) && shift == 0)
    return bitcastElements(b, space.emit(b, node, axes), type);
  auto convert = [&](Builder &inner, ValueRange x) -> Value {
    Value code = whole.convert(inner, x[0], signless);
    if (shift == 0)
      return code;
    Attribute by =
        IntegerAttr::get(signless, APInt(64, shift, true).trunc(width));
    return arith::SubIOp::create(
        inner, code, arith::ConstantOp::create(inner, cast<TypedAttr>(by)));
  };
  return bitcastElements(b, space.emit(b, node, axes, signless, convert), type);
}

static Value buildProduct(Space &space, Builder &b, ArrayRef<Node *> factors,
                          ArrayRef<Digits> axes) {
  if (factors.size() == 1)
    return buildFloatPart(space, b, factors.front(), axes);
  if (factors.empty())
    if (Value ones = buildSplat(space, b, b.getF32FloatAttr(1), axes))
      return ones;
  return space.emit(
      b, factors, axes, b.getF32Type(), [](Builder &inner, ValueRange x) {
        Value product = buildNumber(inner, inner.getF32Type(), 1);
        for (Value factor : x)
          product = arith::MulFOp::create(
              inner, product, convertFloat(inner, factor, product.getType()));
        return product;
      });
}

/// A zero point of the codes' own type is the cheapest.
static Value buildZero(Space &space, Builder &b, const Dequantized &value,
                       ArrayRef<Digits> axes) {
  if (!value.wholeZero)
    return buildFloatPart(space, b, value.zero, axes);
  Type type = value.wholeZero->fits(value.codeType)
                  ? value.codeType
                  : value.wholeZero->findCodeType();
  return buildWholePart(space, b, *value.wholeZero, type, axes);
}

static Value buildOffset(Space &space, Builder &b, const Dequantized &value,
                         ArrayRef<Digits> axes) {
  Value offset = buildFloatPart(space, b, value.offset, axes);
  if (!offset || !value.negatesOffset)
    return offset;
  return mapElements(b, offset, getElementTypeOrSelf(offset),
                     [](Builder &inner, ValueRange x) {
                       return arith::NegFOp::create(inner, x[0]);
                     });
}

static Value widenUnless(Builder &b, Value part,
                         function_ref<bool(Type)> isTaken) {
  if (!part || isTaken(getElementTypeOrSelf(part)))
    return part;
  return mapElements(b, part, b.getF32Type(), convertToF32);
}

Value buildQuantized(Space &space, Builder &b, const Dequantized &value,
                     ArrayRef<Digits> axes) {
  const std::optional<Whole> &integer = value.whole ? value.whole : value.bits;
  Value codes = integer ? buildWholePart(space, b, *integer, value.codeType,
                                         axes, value.shift)
                        : space.emit(b, value.codes, axes);
  if (!codes || value.hasOnlyCodes())
    return codes;

  // What multiplies all narrow scales alike is a global scale.
  SmallVector<Node *> local, global;
  bool hasNarrow =
      !value.offset && llvm::any_of(value.scales, [&](Node *scale) {
        return isNarrowScale(scale->type) && !space.dependenceOf(scale).empty();
      });
  for (Node *scale : value.scales)
    (hasNarrow && space.dependenceOf(scale).empty() ? global : local)
        .push_back(scale);

  Blocks blocks = findBlocks(space, axes, findScaleDigits(space, value));
  SmallVector<Value> parts = {codes,
                              buildProduct(space, b, local, blocks.index)};
  if (value.zero)
    parts.push_back(widenUnless(b, buildZero(space, b, value, blocks.index),
                                std::not_fn(isNarrowScale)));
  if (value.offset)
    parts.push_back(widenUnless(b, buildOffset(space, b, value, blocks.index),
                                isScaleType));
  if (!global.empty())
    parts.push_back(widenUnless(b, buildProduct(space, b, global, {}),
                                llvm::IsaPred<Float32Type>));
  if (llvm::is_contained(parts, Value()))
    return {};
  auto elementIf = [&](bool isPresent, Value part) {
    return isPresent ? getElementTypeOrSelf(part) : Type();
  };
  Value third = parts[std::min<size_t>(2, parts.size() - 1)];
  auto type = QTensorType::get(b.getContext(), getTensorShape(codes.getType()),
                               value.codeType, blocks.sizes,
                               getElementTypeOrSelf(parts[1]),
                               elementIf(value.zero != nullptr, third),
                               elementIf(value.offset != nullptr, third),
                               elementIf(!global.empty(), parts.back()), {});
  return buildAssemble(b, type, parts);
}

} // namespace lowp::raising
