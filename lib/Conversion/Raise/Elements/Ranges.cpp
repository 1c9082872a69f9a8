//===- Ranges.cpp - What values an element can have -----------------------===//

#include "Ranges.h"

#include "lowp/Dialect/Lowp/IR/LowpDialect.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/Matchers.h"
#include "mlir/Interfaces/InferIntRangeInterface.h"

using namespace mlir;

namespace lowp::raising {

/// How many nodes the search for one range visits.
static constexpr int kMaxRangeNodes = 256;

bool Whole::fits(Type code) const {
  CodeRange range = getCodeRange(code);
  return range.min <= min && max <= range.max;
}

Type Whole::findCodeType() const {
  for (unsigned bits : {4, 8})
    for (bool asSigned : {isSigned, !isSigned})
      if (auto type = IntegerType::get(node->type.getContext(), bits,
                                       asSigned ? IntegerType::Signless
                                                : IntegerType::Unsigned);
          fits(type))
        return type;
  return {};
}

Value Whole::convert(Builder &b, Value value, Type type) const {
  if (isa<FloatType>(value.getType()))
    value = arith::FPToSIOp::create(b, b.getI32Type(), value);
  if (value.getType().isIndex())
    return arith::IndexCastOp::create(b, type, value);
  if (value.getType() == type)
    return value;
  if (value.getType().getIntOrFloatBitWidth() > type.getIntOrFloatBitWidth())
    return arith::TruncIOp::create(b, type, value);
  return isSigned ? Value(arith::ExtSIOp::create(b, type, value))
                  : arith::ExtUIOp::create(b, type, value);
}

static ConstantIntRanges scanIntegers(DenseIntElementsAttr values,
                                      unsigned width) {
  if (values.empty())
    return ConstantIntRanges::maxRange(width);
  ConstantIntRanges range = ConstantIntRanges::constant(*values.begin());
  if (values.isSplat())
    return range;
  for (const APInt &value : values) {
    if (value.uge(range.umin()) && value.ule(range.umax()) &&
        value.sge(range.smin()) && value.sle(range.smax()))
      continue;
    range = range.rangeUnion(ConstantIntRanges::constant(value));
    // Most weights show within a few elements that they need all their bits.
    if (width <= 8 && (range.umax() - range.umin()).ugt(15) &&
        (range.smax() - range.smin()).ugt(15))
      return ConstantIntRanges::maxRange(width);
  }
  return range;
}

static ConstantIntRanges findRange(Space &space, Node *node, int &budget) {
  unsigned width = ConstantIntRanges::getStorageBitwidth(node->type);
  ConstantIntRanges range = ConstantIntRanges::maxRange(width);
  if (--budget < 0 || width == 0)
    return range;
  auto rangeOfAll = [&](Value tensor) {
    return findRange(space, space.load(tensor, space.addAxes(tensor)), budget);
  };
  node = space.open(node);
  if (node->kind == Node::Kind::Constant)
    return ConstantIntRanges::constant(
        cast<IntegerAttr>(node->constant).getValue());
  if (DenseIntElementsAttr values;
      node->isLoad() && matchPattern(node->value, m_Constant(&values)))
    return scanIntegers(values, width);
  if (auto concat = node->loadsFrom<tensor::ConcatOp>()) {
    range = rangeOfAll(concat.getInputs().front());
    for (Value input : concat.getInputs().drop_front())
      range = range.rangeUnion(rangeOfAll(input));
    return range;
  }
  if (node->loadsFrom<tensor::ExtractSliceOp>() ||
      node->loadsFrom<tensor::CollapseShapeOp>() ||
      node->loadsFrom<tensor::BitcastOp>()) {
    Value source = node->value.getDefiningOp()->getOperand(0);
    return isa<RankedTensorType>(source.getType()) &&
                   getElementTypeOrSelf(source).isInteger()
               ? rangeOfAll(source)
               : range;
  }
  if (node->applies<tensor::ExtractOp>())
    return rangeOfAll(node->op->getOperand(0));
  if (!node->applies<InferIntRangeInterface>())
    return range;
  SmallVector<IntegerValueRange> operands;
  for (Node *operand : node->operands) {
    if (!operand->type.isIntOrIndex())
      return range;
    operands.emplace_back(findRange(space, operand, budget));
  }
  cast<InferIntRangeInterface>(node->op).inferResultRangesFromOptional(
      operands, [&](Value, const IntegerValueRange &found) {
        if (!found.isUninitialized())
          range = found.getValue();
      });
  return range;
}

Whole readInteger(Space &space, Node *node, bool isSigned) {
  for (Node *cast; (cast = space.open(node))->applies<arith::ExtUIOp>() ||
                   (isSigned && cast->applies<arith::ExtSIOp>());
       node = cast->operands[0])
    isSigned = cast->applies<arith::ExtSIOp>();
  int budget = kMaxRangeNodes;
  ConstantIntRanges range = findRange(space, node, budget);
  // Far beyond any code, and safe to add.
  auto clamp = [&](const APInt &end) {
    return static_cast<int64_t>(
        std::clamp(end.roundToDouble(isSigned), -0x1p40, 0x1p40));
  };
  return {space.peel(node), isSigned,
          clamp(isSigned ? range.smin() : range.umin()),
          clamp(isSigned ? range.smax() : range.umax())};
}

std::optional<Whole> readWholeFloat(Space &space, Node *node) {
  node = space.unwiden(node);
  Node *cast = space.open(node);
  if (cast->applies<arith::SIToFPOp, arith::UIToFPOp>()) {
    Whole whole =
        readInteger(space, cast->operands[0], cast->applies<arith::SIToFPOp>());
    unsigned precision = mlir::cast<FloatType>(node->type).getFPMantissaWidth();
    if (std::ldexp(1.0, static_cast<int>(precision)) <
        static_cast<double>(std::max(-whole.min, whole.max)))
      return std::nullopt;
    return whole;
  }
  Whole whole{node, /*isSigned=*/true, INT32_MAX, INT32_MIN};
  auto include = [&](double number) {
    if (number != std::trunc(number) || std::abs(number) > UINT8_MAX)
      return false;
    whole.min = std::min(whole.min, static_cast<int64_t>(number));
    whole.max = std::max(whole.max, static_cast<int64_t>(number));
    return true;
  };
  if (std::optional<double> number = space.numberOf(node))
    return include(*number) ? std::optional(whole) : std::nullopt;
  DenseFPElementsAttr values;
  if (!node->isLoad() || !matchPattern(node->value, m_Constant(&values)) ||
      values.empty() || node->type.getIntOrFloatBitWidth() < 16 ||
      !llvm::all_of(values, [&](const APFloat &value) {
        return include(FloatAttr::getValueAsDouble(value));
      }))
    return std::nullopt;
  return whole;
}

/// `select(value < limit, limit, value)`, with either order of both pairs.
static std::optional<Bound> readSelectedBound(Space &space, Node *select) {
  Node *test = space.open(select->operands[0]);
  if (!test->applies<arith::CmpFOp>())
    return std::nullopt;
  using enum arith::CmpFPredicate;
  arith::CmpFPredicate predicate = cast<arith::CmpFOp>(test->op).getPredicate();
  bool isLess = llvm::is_contained({OLT, OLE, ULT, ULE}, predicate);
  if (!isLess && !llvm::is_contained({OGT, OGE, UGT, UGE}, predicate))
    return std::nullopt;
  bool nanPasses = llvm::is_contained({ULT, ULE, UGT, UGE}, predicate);
  for (unsigned side : {0, 1})
    for (unsigned arm : {0, 1}) {
      std::optional<double> limit = space.numberOf(test->operands[side]);
      Node *value = test->operands[1 - side];
      if (limit && space.numberOf(select->operands[1 + arm]) == limit &&
          space.areSame(value, select->operands[2 - arm]))
        return Bound{value, *limit, (isLess == (side == 1)) == (arm == 0),
                     nanPasses == (arm == 1), nanPasses && arm == 0};
    }
  return std::nullopt;
}

std::optional<Bound> readBound(Space &space, Node *node) {
  node = space.open(node);
  if (node->applies<arith::SelectOp>())
    return readSelectedBound(space, node);
  bool isLower = node->applies<arith::MaximumFOp, arith::MaxNumFOp>();
  if (!isLower && !node->applies<arith::MinimumFOp, arith::MinNumFOp>())
    return std::nullopt;
  for (unsigned side : {0, 1})
    if (std::optional<double> limit = space.numberOf(node->operands[side]))
      return Bound{node->operands[1 - side], *limit, isLower,
                   node->applies<arith::MaximumFOp, arith::MinimumFOp>()};
  return std::nullopt;
}

double findLowerBound(Space &space, Node *node) {
  constexpr int kMaxFactors = 4;
  double factor = 1;
  for (int step = 0; step <= kMaxFactors; ++step) {
    node = space.open(space.unwiden(node));
    if (std::optional<double> number = space.numberOf(node))
      return *number * factor;
    if (std::optional<Bound> bound = readBound(space, node);
        bound && bound->isLower)
      return bound->limit * factor;
    if (!node->applies<arith::MulFOp, arith::DivFOp>() || !node->type.isF32())
      break;
    double number = space.numberOf(node->operands[1]).value_or(0);
    if (number <= 0)
      break;
    factor *= node->applies<arith::MulFOp>() ? number : 1 / number;
    node = node->operands[0];
  }
  return kMinusInfinity;
}

} // namespace lowp::raising
