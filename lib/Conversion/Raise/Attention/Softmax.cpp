//===- Softmax.cpp - Weights that are a softmax of products ---------------===//

#include "Softmax.h"

#include "mlir/Dialect/Math/IR/Math.h"

using namespace mlir;

namespace lowp::raising {

/// The most ops between a product and its softmax.
static constexpr int kMaxLogitOps = 12;

std::optional<std::array<Node *, 2>> openEinsum(Space &space, Node *load,
                                                Digits &summed) {
  auto op = load->loadsFrom<EinsumOp>();
  if (!op || op.getInputs().size() != 2 ||
      !llvm::all_of(op.getInputs().getTypes(), llvm::IsaPred<TensorType>))
    return std::nullopt;
  Equation equation = op.getParsedEquation();
  std::map<char, Digits> digits;
  for (auto [label, axis] :
       llvm::zip_equal(equation.getOutputLabels(), load->index))
    digits[label] = axis;
  std::array<Node *, 2> elements{};
  for (auto [side, input] : llvm::enumerate(op.getInputs())) {
    Index index;
    for (auto [axis, label] :
         llvm::enumerate(equation.getOperandLabels(side))) {
      if (!digits.contains(label)) {
        digits[label] =
            space.addAxis(space.sizes.of(input, static_cast<int64_t>(axis)));
        summed.append(digits[label]);
      }
      bool isSummed = equation.getContractedLabels().contains(label);
      if (isSummed && (equation.isBroadcast(side, axis) ||
                       !equation.getOperandLabels(1 - side).contains(label)))
        return std::nullopt;
      index.push_back(equation.isBroadcast(side, axis) ? Digits()
                                                       : digits[label]);
    }
    elements[side] = space.load(input, index);
  }
  return elements;
}

namespace {
class SoftmaxReader {
public:
  SoftmaxReader(Space &space, ArrayRef<Digit> keys)
      : space(space), keys(keys) {}

  std::optional<Softmax> read(Node *weight) {
    weight = look(weight);
    // A kernel rounds the weights too.
    if (weight->applies<arith::TruncFOp>() && isScaleType(weight->type))
      weight = look(weight->operands[0]);
    Node *emptyRow = nullptr;
    if (weight->applies<arith::SelectOp>() &&
        space.numberOf(weight->operands[1]) == 0) {
      emptyRow = weight->operands[0];
      weight = look(weight->operands[2]);
    }
    Node *logit = readQuotient(weight);
    if (!logit || (emptyRow && !isEmptyRowTest(emptyRow, logit)) ||
        !readLogit(logit))
      return std::nullopt;
    return softmax;
  }

private:
  Node *look(Node *node) { return space.open(space.unwiden(node)); }

  bool variesAlongKeys(Node *node) {
    Digits varying = space.dependenceOf(node);
    return space.containsAny(varying, keys);
  }

  void noteType(Node *node) {
    softmax.isNarrow |= node->type.getIntOrFloatBitWidth() < 32;
    if (node->type.getIntOrFloatBitWidth() < 16)
      refuse("it rounds its logits to fewer than 16 bits");
  }

  /// The logit of `exp(logit - shift) / sum`. Any shift that all keys share
  /// cancels.
  Node *readQuotient(Node *weight) {
    if (!weight->applies<arith::DivFOp, arith::MulFOp>())
      return nullptr;
    Node *power = look(weight->operands[0]), *total = weight->operands[1];
    if (weight->applies<arith::MulFOp>()) {
      Node *inverse = look(total);
      if (!inverse->applies<arith::DivFOp>() ||
          space.numberOf(inverse->operands[0]) != 1)
        return nullptr;
      total = inverse->operands[1];
    }
    if (!power->applies<math::ExpOp>())
      return nullptr;
    if (look(total)->applies<arith::TruncFOp>()) {
      noteType(look(total));
      total = look(total)->operands[0];
    }
    std::optional<Reduced> sum =
        space.openReduction(space.unwiden(total), keys);
    if (!sum || !isa<arith::AddFOp>(sum->combiner) ||
        space.numberOf(sum->init) != 0 ||
        !space.areSame(space.unwiden(sum->term), power))
      return nullptr;
    noteType(power);
    Node *shifted = look(power->operands[0]);
    return shifted->applies<arith::SubFOp>() &&
                   !variesAlongKeys(shifted->operands[1])
               ? shifted->operands[0]
               : shifted;
  }

  /// PyTorch's test that all of a row's logits are minus infinity.
  bool isEmptyRowTest(Node *test, Node *logit) {
    std::optional<Reduced> all = space.openReduction(test, keys);
    if (!all || !isa<arith::MinUIOp>(all->combiner) ||
        space.numberOf(all->init) != 1)
      return false;
    Node *equal = space.open(all->term);
    return equal->applies<arith::CmpFOp>() &&
           cast<arith::CmpFOp>(equal->op).getPredicate() ==
               arith::CmpFPredicate::OEQ &&
           space.numberOf(equal->operands[1]) == kMinusInfinity &&
           space.areSame(space.unwiden(equal->operands[0]),
                         space.unwiden(logit));
  }

  bool leadsToProduct(Node *node, int depth = kMaxLogitOps) {
    node = look(node);
    if (node->loadsFrom<EinsumOp>())
      return variesAlongKeys(node);
    return depth > 0 && --budget > 0 &&
           llvm::any_of(node->operands, [&](Node *operand) {
             return isa<FloatType>(operand->type) &&
                    leadsToProduct(operand, depth - 1);
           });
  }

  /// A select of which one arm is a constant of at most `limit`.
  std::optional<LogitEdit> readFill(Node *select, double limit) {
    if (select->applies<arith::SelectOp>())
      for (unsigned arm : {0, 1})
        if (std::optional<double> fill =
                space.numberOf(select->operands[2 - arm]);
            fill && *fill <= limit)
          return LogitEdit{select->operands[0], fill, arm == 0};
    return std::nullopt;
  }

  /// Takes in a fill that hides keys, and gives the select's other arm.
  Node *hide(Node *select, const LogitEdit &edit) {
    softmax.hiddenLogit = std::max(softmax.hiddenLogit, edit.fill.value_or(0));
    addCondition(space, softmax.conditions, {edit.node, edit.keepsIf});
    return select->operands[edit.keepsIf ? 1 : 2];
  }

  void readBias(Node *bias) {
    // In f32, no logit changes a sum with a number this large.
    constexpr double kAbsorbing = -1e18;
    softmax.edits.push_back({space.unwiden(bias)});
    for (int step = 0; step < kMaxLogitOps; ++step)
      if (std::optional<LogitEdit> edit = readFill(look(bias), kAbsorbing))
        bias = hide(look(bias), *edit);
    if (space.numberOf(bias) != 0)
      softmax.biases.push_back(space.unwiden(bias));
  }

  void refuse(StringRef reason) {
    if (softmax.obstacle.empty())
      softmax.obstacle = reason;
  }

  /// One step from the softmax towards the product, or null.
  Node *readStep(Node *node) {
    bool isScaled =
        softmax.scale != 1 || softmax.cap || !softmax.factors.empty();
    if (node->applies<arith::TruncFOp>())
      return node->operands[0];
    if (node->applies<math::TanhOp>()) {
      if (softmax.cap || !softmax.factors.empty() || softmax.scale < 0x1p-32 ||
          softmax.scale > 0x1p32)
        refuse("its soft cap is not a positive constant");
      softmax.cap = softmax.scale;
      return node->operands[0];
    }
    if (std::optional<LogitEdit> edit =
            readFill(node, node->type.isF16() ? -6e4 : -1e9)) {
      if (isScaled)
        refuse("it scales the logits after masking them; scale them first");
      softmax.edits.push_back(*edit);
      return hide(node, *edit);
    }
    if (!node->applies<arith::AddFOp, arith::MulFOp, arith::DivFOp>())
      return nullptr;
    unsigned side =
        node->applies<arith::DivFOp>() || leadsToProduct(node->operands[0]) ? 0
                                                                            : 1;
    Node *other = node->operands[1 - side];
    std::optional<double> number = space.numberOf(other);
    if (node->applies<arith::AddFOp>()) {
      if (isScaled)
        refuse("it scales the logits after adding a bias; scale them first");
      readBias(other);
    } else if (number) {
      softmax.scale *= node->applies<arith::MulFOp>() ? *number : 1 / *number;
    } else {
      if (node->applies<arith::DivFOp>())
        refuse("it divides the logits by something that is not a constant");
      softmax.factors.push_back(space.unwiden(other));
    }
    return node->operands[side];
  }

  bool readLogit(Node *logit) {
    for (int step = 0; logit && step < kMaxLogitOps; ++step) {
      logit = look(logit);
      noteType(logit);
      if (auto elements = openEinsum(space, logit, softmax.channels)) {
        unsigned side = variesAlongKeys((*elements)[0]) ? 0 : 1;
        softmax.k = readScaled((*elements)[side]);
        softmax.q = readScaled((*elements)[1 - side]);
        return !variesAlongKeys(softmax.q);
      }
      Node *next = readStep(logit);
      if (!next && leadsToProduct(logit)) {
        refuse("between the product and the softmax there may be only scales, "
               "a soft cap, sums with a bias, and selects of -1e9 or less");
        return true;
      }
      logit = next;
    }
    return false;
  }

  /// PyTorch gives each operand the root of the scale.
  Node *readScaled(Node *operand) {
    Node *product = look(operand);
    if (!product->applies<arith::MulFOp, arith::DivFOp>() ||
        !product->type.isF32())
      return space.unwiden(operand);
    std::optional<double> number = space.numberOf(product->operands[1]);
    softmax.scale *= product->applies<arith::MulFOp>() ? number.value_or(1)
                                                       : 1 / number.value_or(1);
    return space.unwiden(number ? product->operands[0] : operand);
  }

  Space &space;
  Digits keys;
  Softmax softmax;
  int budget = kMaxLogitOps * kMaxLogitOps;
};
} // namespace

std::optional<Softmax> readSoftmax(Space &space, Node *weight,
                                   ArrayRef<Digit> keys) {
  return SoftmaxReader(space, keys).read(weight);
}

} // namespace lowp::raising
