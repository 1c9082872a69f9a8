//===- Quantizes.cpp - Divide, round and clamp become a quantize ----------===//

#include "../Steps.h"
#include "Dequantized.h"

#include "mlir/Dialect/Math/IR/Math.h"

using namespace mlir;

namespace lowp::raising {

namespace {
/// The steps from `x / scale` to a code.
class QuantizeChain {
public:
  QuantizeChain(Value codes, Sizes &sizes)
      : codes(codes), space(sizes), axes(space.addAxes(codes)) {}

  /// Whether it casts a scaled tensor, however it rounds.
  bool match() {
    Node *load = space.load(codes, axes);
    Node *node = space.open(load);
    // A copy of codes is not where they are made.
    if (space.peel(load) != load || !readCast(node))
      return false;
    while (readStep(node))
      ;
    node = space.open(node);
    if (!node->applies<arith::DivFOp, arith::MulFOp>())
      return false;
    quotient = node;
    bool isScaled = space.variesMore(node->operands[0], node->operands[1]) ||
                    (node->applies<arith::MulFOp>() &&
                     space.variesMore(node->operands[1], node->operands[0]));
    return isScaled && !isFixed(space, load);
  }

  std::optional<StringRef> findObstacle() {
    if (!quotient->applies<arith::DivFOp>())
      return "it multiplies by a reciprocal, which rounds otherwise than a "
             "division";
    if (!quotient->type.isF32())
      return "it does not divide in f32";
    if (!codeType.isInteger()) {
      double largest =
          APFloat::getLargest(cast<FloatType>(codeType).getFloatSemantics())
              .convertToDouble();
      bool saturates = codeType.getIntOrFloatBitWidth() < 8;
      if (saturates ? low > -largest || high < largest
                    : low != -largest || high != largest)
        return "it does not clamp to the largest finite code";
    } else if (rounding != Rounding::Even) {
      return "it does not round to the nearest integer, ties to even";
    } else if (CodeRange range = getCodeRange(codeType);
               low != static_cast<double>(range.min) ||
               high != static_cast<double>(range.max)) {
      return "it does not clamp to the whole range of its codes";
    }
    // Zero over zero must not become a NaN that the source does not have.
    constexpr double kLeastSafeScale = 0x1p-120;
    if (losesNaN ||
        (hasTorchClamp && !codeType.isInteger() &&
         findLowerBound(space, quotient->operands[1]) < kLeastSafeScale))
      return "its clamp turns NaN into a number";
    return std::nullopt;
  }

  void rewrite() {
    Builder b(codes.getLoc(), codes.getDefiningOp());
    Node *x = space.unwiden(quotient->operands[0]),
         *scale = space.unwiden(quotient->operands[1]);
    Digits varying = space.dependenceOf(scale);
    if (zero)
      varying.append(space.dependenceOf(zero->node));
    Blocks blocks = findBlocks(space, axes, varying);
    Value input =
        space.emit(b, isScaleType(x->type) ? x : quotient->operands[0], axes);
    Value scales = buildFloatPart(space, b, scale, blocks.index);
    Value zeros = zero ? buildWholePart(space, b, *zero, codeType, blocks.index)
                       : Value();
    if (!input || !scales || (zero && !zeros))
      return;
    auto type = QTensorType::get(
        b.getContext(), getTensorShape(input.getType()), codeType, blocks.sizes,
        getElementTypeOrSelf(scales), zero ? codeType : Type(), Type());
    SmallVector<Type, 3> parts = type.getPartTypes();
    Value qtensor = QuantizeOp::create(
        b, type, input, castTo(b, scales, parts[1]),
        zero ? castTo(b, zeros, parts[2]) : Value(), Value(), RuleAttr());
    replaceValue(b, codes,
                 bitcastElements(b,
                                 DisassembleOp::create(b, qtensor).getResult(0),
                                 getElementTypeOrSelf(codes)));
  }

private:
  enum class Rounding : uint8_t { None, Even, Other };

  bool readCast(Node *&node) {
    codeType = node->type;
    if (node->applies<arith::TruncIOp>())
      node = space.open(node->operands[0]);
    if (codeType.isInteger()
            ? !node->applies<arith::FPToSIOp, arith::FPToUIOp>()
            : !node->applies<arith::TruncFOp>() ||
                  node->op->hasAttr("roundingmode"))
      return false;
    node = node->operands[0];
    return true;
  }

  /// Goes back over one clamp, rounding or zero point.
  bool readStep(Node *&node) {
    Node *step = space.open(node);
    if (std::optional<Bound> bound = readBound(space, step); bound && !zero) {
      double &limit = bound->isLower ? low : high;
      if (std::isfinite(limit))
        return false;
      limit = bound->limit;
      if (codeType.isInteger() && bound->isLower && limit == 0)
        codeType = IntegerType::get(codeType.getContext(),
                                    codeType.getIntOrFloatBitWidth(),
                                    IntegerType::Unsigned);
      hasTorchClamp |= bound->isTorchClamp;
      losesNaN |= !bound->keepsNaN && !bound->isTorchClamp;
      node = bound->value;
      return true;
    }
    if (!codeType.isInteger() || rounding != Rounding::None)
      return false;
    if (step->applies<math::RoundEvenOp, math::RoundOp, math::FloorOp>()) {
      rounding =
          step->applies<math::RoundEvenOp>() ? Rounding::Even : Rounding::Other;
      node = step->operands[0];
      return true;
    }
    if (!step->applies<arith::AddFOp>() || zero)
      return false;
    zero = readWholeFloat(space, step->operands[1]);
    if (!zero || !zero->fits(codeType))
      return false;
    node = step->operands[0];
    return true;
  }

  Value codes;
  Space space;
  Index axes;
  Type codeType;
  Node *quotient = nullptr;
  std::optional<Whole> zero;
  double low = kMinusInfinity, high = -low;
  Rounding rounding = Rounding::None;
  bool losesNaN = false, hasTorchClamp = false;
};
} // namespace

void raiseQuantizes(func::FuncOp function) {
  Sizes sizes(function);
  for (Operation *op : collect<Operation *>(function)) {
    auto type = op->getNumResults() == 1
                    ? dyn_cast<RankedTensorType>(op->getResult(0).getType())
                    : nullptr;
    if (!type || type.getRank() > kMaxRank || op->use_empty() ||
        !(isCodeType(type.getElementType()) ||
          isNarrowFloat(type.getElementType())))
      continue;
    QuantizeChain chain(op->getResult(0), sizes);
    if (!chain.match())
      continue;
    if (std::optional<StringRef> obstacle = chain.findObstacle())
      emitRemark(op->getLoc())
          << "this stays elementwise arithmetic, since lowp.quantize would "
             "give other codes: "
          << *obstacle;
    else
      chain.rewrite();
  }
}

} // namespace lowp::raising
