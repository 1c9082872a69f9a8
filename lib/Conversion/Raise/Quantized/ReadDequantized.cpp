//===- ReadDequantized.cpp - Finds codes and scales in an element ---------===//

#include "Dequantized.h"

#include "lowp/Dialect/Lowp/IR/ShapeOps.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/Matchers.h"

using namespace mlir;

namespace lowp::raising {

/// The most float ops between a code and its value.
static constexpr int kMaxDequantizeSteps = 6;

static unsigned precisionOf(Type type) {
  return cast<FloatType>(type).getFPMantissaWidth();
}

bool Dequantized::roundsNoMoreThan(Type partner) const {
  return roundings.empty() ||
         (roundings.size() == 1 && roundings.front() == partner);
}

static void noteRounding(Dequantized &value, Type type) {
  if (type.getIntOrFloatBitWidth() < 32)
    value.roundings.insert(type);
}

/// Whether `table` lists the 16 values of E2M1 in the order of their codes.
static bool isTableOfFp4(Value table) {
  DenseFPElementsAttr values;
  if (!matchPattern(table, m_Constant(&values)) ||
      values.getType().getShape() != ArrayRef<int64_t>(16))
    return false;
  return llvm::all_of(llvm::enumerate(values), [](const auto &entry) {
    APFloat code(APFloat::Float4E2M1FN(), APInt(4, entry.index()));
    return FloatAttr::getValueAsDouble(entry.value()) == code.convertToDouble();
  });
}

namespace {
class DequantizeReader {
public:
  DequantizeReader(Space &space, Builder &b) : space(space), b(b) {}

  std::optional<Dequantized> read(Node *node, int steps) {
    node = space.unwiden(node);
    if (steps < 0)
      return std::nullopt;
    if (isNarrowFloat(node->type))
      return Dequantized{node, node->type};
    if (node->loadsFrom<DequantizeOp>())
      return readParts(node);
    node = space.open(node);
    if (node->applies<arith::SIToFPOp, arith::UIToFPOp>())
      return readIntegers(node);
    if (node->applies<tensor::ExtractOp>() &&
        isTableOfFp4(node->op->getOperand(0)))
      return readLookup(node->operands[0]);
    if (node->applies<arith::TruncFOp>() &&
        !node->op->hasAttr("roundingmode")) {
      std::optional<Dequantized> value = read(node->operands[0], steps - 1);
      if (value && !isExactIn(*value, node->type))
        noteRounding(*value, node->type);
      return value;
    }
    if (!node->applies<arith::AddFOp, arith::SubFOp, arith::MulFOp,
                       arith::DivFOp>())
      return std::nullopt;
    // A scale may be a narrow float too, but has fewer elements.
    bool isSwapped = node->applies<arith::AddFOp, arith::MulFOp>() &&
                     space.variesMore(node->operands[1], node->operands[0]);
    std::optional<Dequantized> value =
        read(node->operands[isSwapped ? 1 : 0], steps - 1);
    if (value)
      apply(*value, node, node->operands[isSwapped ? 0 : 1]);
    return value;
  }

private:
  static bool isExactIn(const Dequantized &value, Type type) {
    if (value.offset || (value.zero && !value.wholeZero) ||
        type.getIntOrFloatBitWidth() < 16)
      return false;
    if (!value.scales.empty() &&
        (value.scales.size() > 1 || type.isF16() ||
         !isa<Float8E8M0FNUType>(value.scales[0]->type)))
      return false;
    if (!value.whole || !value.wholeZero)
      return true;
    int64_t reach = std::max(value.whole->max - value.wholeZero->min,
                             value.wholeZero->max - value.whole->min);
    return std::cmp_less_equal(llvm::Log2_64_Ceil(std::max<int64_t>(reach, 1)),
                               precisionOf(type));
  }

  void addScale(Dequantized &value, Node *scale) {
    scale = space.unwiden(scale);
    Node *product = space.open(scale);
    auto isNarrow = [&](Node *factor) {
      return isNarrowScale(space.unwiden(factor)->type);
    };
    if (product->applies<arith::MulFOp>() && scale->type.isF32() &&
        llvm::any_of(product->operands, isNarrow))
      for (Node *factor : product->operands)
        value.scales.push_back(space.unwiden(factor));
    else
      value.scales.push_back(scale);
  }

  void setZero(Dequantized &value, Node *zero) {
    value.zero = space.unwiden(zero);
    value.wholeZero = readWholeFloat(space, zero);
    if (value.wholeZero && !value.wholeZero->findCodeType())
      value.wholeZero.reset();
  }

  /// A qtensor has no offset beside a zero point, so a constant one moves into
  /// the codes.
  static bool moveZeroIntoCodes(Dequantized &value) {
    if (!value.whole || !value.wholeZero ||
        value.wholeZero->min != value.wholeZero->max)
      return false;
    Whole shifted = *value.whole;
    shifted.min -= value.wholeZero->min;
    shifted.max -= value.wholeZero->min;
    if (!shifted.findCodeType())
      return false;
    value.codeType = shifted.findCodeType();
    value.shift = value.wholeZero->min;
    value.zero = nullptr;
    value.wholeZero.reset();
    return true;
  }

  /// Takes in `step`, which combines `value` and `other`.
  void apply(Dequantized &value, Node *step, Node *other) {
    auto refuse = [&](StringRef reason) {
      if (value.obstacle.empty())
        value.obstacle = reason;
    };
    if (value.offset)
      refuse("more arithmetic follows its offset; add the offset last");
    if (step->applies<arith::DivFOp>()) {
      refuse("it divides by its scale, which rounds otherwise than a product; "
             "multiply by the reciprocal");
      value.scales.push_back(other);
    } else if (step->applies<arith::MulFOp>()) {
      addScale(value, other);
    } else if (!value.whole) {
      refuse("only integer codes have a zero point or an offset");
    } else if (step->applies<arith::SubFOp>() && value.hasOnlyCodes()) {
      setZero(value, other);
    } else {
      if (value.zero && !moveZeroIntoCodes(value))
        refuse(
            "it has both a zero point and an offset; fold one into the other");
      value.offset = space.unwiden(other);
      value.negatesOffset = step->applies<arith::SubFOp>();
    }
    if (!isExactIn(value, step->type))
      noteRounding(value, step->type);
  }

  std::optional<Dequantized> readIntegers(Node *cast) {
    std::optional<Whole> whole = readWholeFloat(space, cast);
    std::optional<Dequantized> value = readShiftedInteger(
        space, readInteger(space, cast->operands[0],
                           cast->applies<arith::SIToFPOp>()));
    if (value && !whole)
      noteRounding(*value, cast->type);
    return value;
  }

  std::optional<Dequantized> readLookup(Node *index) {
    index = space.open(index);
    if (!index->applies<arith::IndexCastOp, arith::IndexCastUIOp>())
      return std::nullopt;
    Whole bits = readInteger(space, index->operands[0],
                             index->applies<arith::IndexCastOp>());
    if (!bits.fits(b.getIntegerType(4, /*isSigned=*/false)))
      return std::nullopt;
    return Dequantized{.codes = bits.node,
                       .codeType = b.getType<Float4E2M1FNType>(),
                       .bits = bits};
  }

  std::optional<Dequantized> readParts(Node *load) {
    Value qtensor = load->loadsFrom<DequantizeOp>().getInput();
    auto type = cast<QTensorType>(qtensor.getType());
    Dequantized value{.codeType = type.getCodeType()};
    for (auto [part, tensor] : llvm::zip_equal(
             type.getParts(), DisassembleOp::create(b, qtensor).getParts())) {
      Index index;
      for (auto [digits, block] :
           llvm::zip_equal(load->index, getPartBlock(type, part.role))) {
        if (block == kAbsentAxis)
          continue;
        Polynomial blocks = space.sizes.of(tensor, std::ssize(index));
        auto halves = blocks == 1 ? std::array<Digits, 2>()
                                  : space.divide(digits, block, blocks);
        if (!halves)
          return std::nullopt;
        index.push_back((*halves)[0]);
      }
      Node *element = space.load(tensor, index);
      std::optional<Whole> whole;
      if (element->type.isInteger())
        whole = readInteger(space, element, !element->type.isUnsignedInteger());
      if (part.role == PartRole::Codes)
        std::tie(value.codes, value.whole) = std::pair(element, whole);
      else if (part.role == PartRole::Zero)
        std::tie(value.zero, value.wholeZero) = std::pair(element, whole);
      else if (part.role == PartRole::Offset)
        value.offset = element;
      else
        value.scales.push_back(element);
    }
    if (!isExactIn(value, load->type))
      noteRounding(value, load->type);
    return value;
  }

  Space &space;
  Builder &b;
};
} // namespace

std::optional<Dequantized> readShiftedInteger(Space &space,
                                              const Whole &whole) {
  Node *difference = space.open(whole.node);
  if (difference->applies<arith::SubIOp>() && whole.isSigned &&
      whole.node->type.getIntOrFloatBitWidth() >= 16) {
    Whole codes =
        readInteger(space, difference->operands[0], /*isSigned=*/true);
    Whole zero = readInteger(space, difference->operands[1], /*isSigned=*/true);
    if (codes.findCodeType() && zero.findCodeType() && zero.min == 0 &&
        zero.max == 0)
      return Dequantized{codes.node, codes.findCodeType(), codes};
    if (codes.findCodeType() && zero.findCodeType())
      return Dequantized{.codes = codes.node,
                         .codeType = codes.findCodeType(),
                         .whole = codes,
                         .zero = zero.node,
                         .wholeZero = zero};
  }
  if (Type type = whole.findCodeType())
    return Dequantized{whole.node, type, whole};
  return std::nullopt;
}

std::optional<Dequantized> readDequantized(Space &space, Builder &b,
                                           Node *node) {
  if (!isa<FloatType>(node->type) || node->type.isF64())
    return std::nullopt;
  return DequantizeReader(space, b).read(node, kMaxDequantizeSteps);
}

bool isFixed(Space &space, Node *node) {
  constexpr size_t kMaxVisited = 256;
  SetVector<Value> values;
  SetVector<Node *> nodes;
  nodes.insert(node);
  for (size_t next = 0; next < nodes.size(); ++next) {
    Node *inner = space.peel(nodes[next]);
    nodes.insert_range(inner->operands);
    if (inner->applies<tensor::ExtractOp>())
      values.insert(inner->op->getOperand(0));
    if (inner->value)
      values.insert(inner->value);
  }
  for (size_t next = 0; next < values.size() && next < kMaxVisited; ++next) {
    if (Operation *op = values[next].getDefiningOp()) {
      values.insert_range(op->getOperands());
      continue;
    }
    auto argument = cast<BlockArgument>(values[next]);
    auto function = dyn_cast<func::FuncOp>(argument.getOwner()->getParentOp());
    if (!function || !argument.getOwner()->isEntryBlock() ||
        !function.getArgAttr(argument.getArgNumber(),
                             LowpDialect::kWeightAttrName))
      return false;
  }
  return values.size() <= kMaxVisited;
}

} // namespace lowp::raising
