//===- QuantCasts.cpp - Upstream's quant casts, as arithmetic -------------===//
//
// Upstream's own lowering truncates where `quant.qcast` should round.
//
//===----------------------------------------------------------------------===//

#include "../Steps.h"

#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/Quant/IR/Quant.h"
#include "mlir/Dialect/Quant/IR/QuantTypes.h"
#include "mlir/IR/AttrTypeSubElements.h"

using namespace mlir;

namespace lowp::raising {

namespace {
/// A uniform type's scales and zero points, and which an element has.
struct QuantParameters {
  SmallVector<int64_t> shape;
  SmallVector<AffineExpr> index;
  SmallVector<double> scales;
  SmallVector<int64_t> zeros;
};
} // namespace

static std::optional<QuantParameters>
readParameters(quant::QuantizedType type) {
  MLIRContext *context = type.getContext();
  if (auto one = dyn_cast<quant::UniformQuantizedType>(type))
    return QuantParameters{{}, {}, {one.getScale()}, {one.getZeroPoint()}};
  if (auto axis = dyn_cast<quant::UniformQuantizedPerAxisType>(type))
    return QuantParameters{
        {std::ssize(axis.getScales())},
        {getAffineDimExpr(axis.getQuantizedDimension(), context)},
        llvm::to_vector(axis.getScales()),
        llvm::to_vector(axis.getZeroPoints())};
  auto blocks = dyn_cast<quant::UniformQuantizedSubChannelType>(type);
  if (!blocks)
    return std::nullopt;
  QuantParameters parameters{
      llvm::to_vector(blocks.getScales().getType().getShape())};
  parameters.index.resize(parameters.shape.size(),
                          getAffineConstantExpr(0, context));
  for (auto [axis, size] : blocks.getBlockSizeInfo())
    parameters.index[axis] = getAffineDimExpr(axis, context).floorDiv(size);
  for (const APFloat &scale : blocks.getScales().getValues<APFloat>())
    parameters.scales.push_back(FloatAttr::getValueAsDouble(scale));
  for (const APInt &zero : blocks.getZeroPoints().getValues<APInt>())
    parameters.zeros.push_back(type.isSigned()
                                   ? zero.getSExtValue()
                                   : static_cast<int64_t>(zero.getZExtValue()));
  return parameters;
}

/// `x` is an element and its scale, and then any zero point.
static Value castElement(Builder &b, quant::QuantizedType type, bool quantizes,
                         ValueRange x) {
  Type real = type.getExpressedType(),
       stored = b.getIntegerType(type.getStorageTypeIntegralWidth());
  if (!quantizes) {
    Value code = type.isSigned() ? Value(arith::SIToFPOp::create(b, real, x[0]))
                                 : arith::UIToFPOp::create(b, real, x[0]);
    return arith::MulFOp::create(
        b, x.size() > 2 ? arith::SubFOp::create(b, code, x[2]) : code, x[1]);
  }
  // A narrower float may not have the ends of the range.
  Type wide = type.getStorageTypeIntegralWidth() > 16 || real.isF64()
                  ? b.getF64Type()
                  : b.getF32Type();
  Value code = math::RoundEvenOp::create(
      b, convertFloat(b, arith::DivFOp::create(b, x[0], x[1]), wide));
  if (x.size() > 2)
    code = arith::AddFOp::create(b, code, convertFloat(b, x[2], wide));
  code = arith::MaximumFOp::create(
      b, code,
      buildNumber(b, wide, static_cast<double>(type.getStorageTypeMin())));
  code = arith::MinimumFOp::create(
      b, code,
      buildNumber(b, wide, static_cast<double>(type.getStorageTypeMax())));
  return type.isSigned() ? Value(arith::FPToSIOp::create(b, stored, code))
                         : arith::FPToUIOp::create(b, stored, code);
}

static LogicalResult expandQuantCast(Operation *op, quant::QuantizedType type) {
  Builder b(op->getLoc(), op);
  Value input = op->getOperand(0), result = op->getResult(0);
  if (isa<quant::StorageCastOp>(op)) {
    result.replaceAllUsesWith(
        bitcastElements(b, input, getElementTypeOrSelf(result)));
    return success();
  }
  std::optional<QuantParameters> parameters = readParameters(type);
  auto tensor = dyn_cast<RankedTensorType>(input.getType());
  if (!parameters || !tensor || !type.getStorageType().isInteger())
    return emitError(op->getLoc())
           << "'" << op->getName()
           << "' needs a ranked tensor and a uniform type with integer storage";
  auto real = cast<FloatType>(type.getExpressedType());
  auto buildTable = [&](const auto &numbers) -> Value {
    auto elements = llvm::map_to_vector(numbers, [&](auto number) -> Attribute {
      return b.getFloatAttr(real, static_cast<double>(number));
    });
    return arith::ConstantOp::create(
        b, DenseElementsAttr::get(
               RankedTensorType::get(parameters->shape, real), elements));
  };
  SmallVector<Value> inputs = {input, buildTable(parameters->scales)};
  if (llvm::any_of(parameters->zeros, [](int64_t zero) { return zero != 0; }))
    inputs.push_back(buildTable(parameters->zeros));
  SmallVector<AffineMap> maps(
      inputs.size(),
      AffineMap::get(tensor.getRank(), 0, parameters->index, b.getContext()));
  maps.front() = b.getMultiDimIdentityMap(tensor.getRank());
  Value empty = buildEmptyLike(b, input, getElementTypeOrSelf(result));
  replaceValue(
      b, result,
      tabulate(b, empty, inputs, maps, [&](Builder &inner, ValueRange x) {
        return castElement(inner, type, isa<quant::QuantizeCastOp>(op), x);
      }));
  return success();
}

LogicalResult expandQuantCasts(ModuleOp module) {
  SmallVector<std::pair<Operation *, quant::QuantizedType>> casts;
  module.walk([&](Operation *op) {
    if (!isa<quant::QuantizeCastOp, quant::DequantizeCastOp,
             quant::StorageCastOp>(op))
      return;
    Value quantized =
        isa<quant::QuantizeCastOp>(op) ? op->getResult(0) : op->getOperand(0);
    casts.emplace_back(
        op, dyn_cast<quant::QuantizedType>(getElementTypeOrSelf(quantized)));
  });
  if (casts.empty())
    return success();
  AttrTypeReplacer replacer;
  replacer.addReplacement([](quant::QuantizedType type) -> Type {
    Type stored = type.getStorageType();
    return stored.isInteger() ? IntegerType::get(type.getContext(),
                                                 stored.getIntOrFloatBitWidth())
                              : stored;
  });
  replacer.recursivelyReplaceElementsIn(module, /*replaceAttrs=*/true,
                                        /*replaceLocs=*/false,
                                        /*replaceTypes=*/true);
  for (auto [op, type] : casts) {
    if (failed(expandQuantCast(op, type)))
      return failure();
    op->erase();
  }
  return success();
}

} // namespace lowp::raising
