//===- WholeNumbers.cpp - Proves that floats have no fraction -------------===//

#include "WholeNumbers.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/Matchers.h"

using namespace mlir;

namespace lowp::whole_numbers {

//===----------------------------------------------------------------------===//
// Where elements go unchanged
//===----------------------------------------------------------------------===//

/// Whether each element of the result equals some element of operand 0.
static bool copiesElements(Operation *op) {
  return isa<arith::ExtFOp, tensor::CastOp, tensor::CollapseShapeOp,
             tensor::ExpandShapeOp, tensor::ExtractOp, tensor::ExtractSliceOp,
             tensor::ReshapeOp, tensor::SplatOp>(op);
}

/// Whether each element of a linalg op's result is one that its body yields.
static bool yieldsEveryElement(linalg::LinalgOp op, unsigned result) {
  return op.hasPureTensorSemantics() &&
         op.getIndexingMapMatchingResult(op->getResult(result)).isPermutation();
}

/// The value that holds all of `value`'s elements one step earlier, if any.
static Value sourceOfElements(Value value) {
  if (auto argument = dyn_cast<BlockArgument>(value)) {
    auto op = dyn_cast_if_present<linalg::LinalgOp>(
        argument.getOwner()->getParentOp());
    return op && argument.getArgNumber() < op.getNumDpsInputs()
               ? op.getDpsInputOperand(argument.getArgNumber())->get()
               : Value();
  }
  Operation *op = value.getDefiningOp();
  unsigned index = cast<OpResult>(value).getResultNumber();
  if (auto structured = dyn_cast<linalg::LinalgOp>(op))
    return yieldsEveryElement(structured, index)
               ? structured.getBlock()->getTerminator()->getOperand(index)
               : Value();
  return copiesElements(op) ? op->getOperand(0) : Value();
}

Value copyOfElements(OpOperand &use) {
  Operation *user = use.getOwner();
  unsigned index = use.getOperandNumber();
  if (auto op = dyn_cast<linalg::LinalgOp>(user))
    return op.isDpsInput(&use) ? op.getMatchingBlockArgument(&use) : Value();
  if (isa<linalg::YieldOp>(user)) {
    auto op = cast<linalg::LinalgOp>(user->getParentOp());
    return yieldsEveryElement(op, index) ? op->getResult(index) : Value();
  }
  return index == 0 && copiesElements(user) ? user->getResult(0) : Value();
}

bool hasWideFloats(Type type) {
  return isa<Float16Type, BFloat16Type, Float32Type, Float64Type>(
             getElementTypeOrSelf(type)) &&
         !isa<UnrankedTensorType>(type);
}

SmallVector<APFloat> constantElements(Value value) {
  while (Value source = sourceOfElements(value))
    value = source;
  Attribute constant;
  if (!matchPattern(value, m_Constant(&constant)))
    return {};
  if (auto scalar = dyn_cast<FloatAttr>(constant))
    return {scalar.getValue()};
  auto dense = dyn_cast<DenseFPElementsAttr>(constant);
  if (dense && dense.isSplat())
    return {dense.getSplatValue<APFloat>()};
  return dense ? SmallVector<APFloat>(dense.begin(), dense.end())
               : SmallVector<APFloat>();
}

bool roundsToNearest(Operation *op) {
  auto truncate = dyn_cast<arith::TruncFOp>(op);
  return truncate && !truncate.getRoundingmode();
}

bool picksAnOperand(Operation *op) {
  return isa<arith::MinimumFOp, arith::MaximumFOp, arith::MinNumFOp,
             arith::MaxNumFOp, arith::SelectOp, math::ClampFOp>(op);
}

static OperandRange floatOperands(Operation *op) {
  return op->getOperands().drop_front(isa<arith::SelectOp>(op));
}

//===----------------------------------------------------------------------===//
// Floats that hold integers
//===----------------------------------------------------------------------===//

namespace {
class WholeNumberProof {
public:
  std::optional<WholeRange> rangeOf(Value value);

private:
  std::optional<WholeRange> rangeBeforeRounding(OpResult result);
  bool accumulatesWholeNumbers(linalg::LinalgOp op, unsigned result);

  /// Accumulators that are whole if their next values are.
  SmallVector<Value> assumed;
  /// Shared operands are visited once for each use, so the search is cut off.
  int visitsLeft = 256;
};
} // namespace

static const llvm::fltSemantics &elementSemantics(Type type) {
  return cast<FloatType>(getElementTypeOrSelf(type)).getFloatSemantics();
}

static std::optional<WholeRange> rangeOfConstant(ArrayRef<APFloat> values) {
  auto hasFraction = [](const APFloat &x) {
    return x.isFinite() && !x.isInteger();
  };
  if (values.empty() || llvm::any_of(values, hasFraction))
    return std::nullopt;
  if (!llvm::all_of(values, std::mem_fn(&APFloat::isFinite)))
    return WholeRange();
  auto [lo, hi] = std::minmax_element(values.begin(), values.end());
  return WholeRange{lo->convertToDouble(), hi->convertToDouble()};
}

bool WholeNumberProof::accumulatesWholeNumbers(linalg::LinalgOp op,
                                               unsigned result) {
  if (!op.hasPureTensorSemantics() || !rangeOf(op.getDpsInits()[result]))
    return false;
  assumed.push_back(op.getRegionOutputArgs()[result]);
  bool isWhole =
      rangeOf(op.getBlock()->getTerminator()->getOperand(result)).has_value();
  assumed.pop_back();
  return isWhole;
}

std::optional<WholeRange>
WholeNumberProof::rangeBeforeRounding(OpResult result) {
  Operation *op = result.getOwner();
  if (matchPattern(op, m_Constant()))
    return rangeOfConstant(constantElements(result));
  if (auto reduction = dyn_cast<linalg::LinalgOp>(op);
      reduction && accumulatesWholeNumbers(reduction, result.getResultNumber()))
    return WholeRange();
  if (isa<arith::SIToFPOp, arith::UIToFPOp>(op)) {
    double count = std::ldexp(
        1, getElementTypeOrSelf(op->getOperand(0)).getIntOrFloatBitWidth());
    return isa<arith::UIToFPOp>(op) ? WholeRange{0, count - 1}
                                    : WholeRange{-count / 2, count / 2 - 1};
  }
  if (isa<math::FloorOp, math::CeilOp, math::RoundOp, math::RoundEvenOp,
          math::TruncOp>(op))
    return WholeRange();

  // Directed rounding could end outside a range that is rounded to nearest.
  if (!roundsToNearest(op) && !picksAnOperand(op) &&
      !isa<arith::AddFOp, arith::SubFOp, arith::MulFOp, arith::NegFOp,
           math::AbsFOp>(op))
    return std::nullopt;
  SmallVector<WholeRange, 3> ranges;
  for (Value operand : floatOperands(op)) {
    std::optional<WholeRange> range = rangeOf(operand);
    if (!range)
      return std::nullopt;
    ranges.push_back(*range);
  }
  if (!llvm::all_of(ranges, std::mem_fn(&WholeRange::isFinite)) ||
      isa<arith::MulFOp, math::AbsFOp>(op))
    return WholeRange();
  WholeRange a = ranges.front(), b = ranges.back();
  if (isa<arith::AddFOp>(op))
    return WholeRange{a.lo + b.lo, a.hi + b.hi};
  if (isa<arith::SubFOp>(op))
    return WholeRange{a.lo - b.hi, a.hi - b.lo};
  if (isa<arith::NegFOp>(op))
    return WholeRange{-a.hi, -a.lo};
  // The others give one of their operands.
  for (WholeRange range : ranges)
    a = {std::min(a.lo, range.lo), std::max(a.hi, range.hi)};
  return a;
}

std::optional<WholeRange> WholeNumberProof::rangeOf(Value value) {
  if (--visitsLeft < 0 || !hasWideFloats(value.getType()))
    return std::nullopt;
  if (Value source = sourceOfElements(value))
    return rangeOf(source);
  if (llvm::is_contained(assumed, value))
    return WholeRange();
  auto result = dyn_cast<OpResult>(value);
  std::optional<WholeRange> range =
      result ? rangeBeforeRounding(result) : std::nullopt;
  if (!range)
    return std::nullopt;
  // Rounding is monotonic, and takes integers to integers.
  auto round = [&](double bound) {
    APFloat rounded(bound);
    bool losesInfo = false;
    rounded.convert(elementSemantics(value.getType()),
                    APFloat::rmNearestTiesToEven, &losesInfo);
    return rounded.convertToDouble();
  };
  WholeRange rounded{round(range->lo), round(range->hi)};
  return rounded.isFinite() ? rounded : WholeRange();
}

std::optional<WholeRange> findWholeRange(Value value) {
  return WholeNumberProof().rangeOf(value);
}

} // namespace lowp::whole_numbers
