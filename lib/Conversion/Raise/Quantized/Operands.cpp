//===- Operands.cpp - An einsum takes the codes behind its operands -------===//

#include "../Steps.h"
#include "Dequantized.h"

#include "lowp/Dialect/Lowp/IR/Promotion.h"

using namespace mlir;

namespace lowp::raising {

namespace {
struct Factor {
  Value original;
  std::string labels;
  /// Its element, in the narrowest float that it is only an extension of.
  Node *plain;
  std::optional<Dequantized> quantized;
};

class Product {
public:
  Product(EinsumOp op, Sizes &sizes, const RaiseOptions &options)
      : op(op), equation(op.getParsedEquation()), options(options),
        space(sizes), b(op.getLoc(), op) {}

  void raise() {
    if (!readFactors())
      return;
    bool isInteger = op.getType().getElementType().isInteger();
    for (Factor &factor : factors)
      factor.quantized =
          isInteger ? readIntegerFactor(factor) : readFloatFactor(factor);
    // Of two that cannot both lose their roundings, the weights do.
    unsigned first =
        isFixed(space, factors[1].plain) || !isFixed(space, factors[0].plain)
            ? 0
            : 1;
    for (unsigned side : {first, 1 - first})
      checkRoundings(side, /*isLast=*/side != first);
    dropBroadcastLabels();

    SmallVector<Value> operands;
    for (Factor &factor : factors)
      operands.push_back(buildOperand(factor, isInteger));
    if (llvm::is_contained(operands, Value()))
      return;
    auto product = cast<EinsumOp>(b.clone(*op));
    product.setEquation(factors[0].labels + "," + factors[1].labels + "->" +
                        equation.getOutputLabels().str());
    product->setOperands(operands);
    if (Value result = isInteger ? subtractZeros(product) : product)
      replaceValue(b, op, result);
  }

private:
  Index axesOf(StringRef labels) {
    return llvm::map_to_vector<4>(labels,
                                  [&](char label) { return digits[label]; });
  }

  bool readFactors() {
    if (op.getInputs().size() != 2 || op.getType().getElementType().isF64())
      return false;
    for (auto [side, input] : llvm::enumerate(op.getInputs())) {
      StringRef labels = equation.getOperandLabels(side);
      for (auto [axis, label] : llvm::enumerate(labels)) {
        if (!llvm::isAlpha(label) || labels.count(label) > 1 ||
            equation.isBroadcast(side, axis))
          return false;
        if (!digits.contains(label))
          digits[label] =
              space.addAxis(space.sizes.of(input, static_cast<int64_t>(axis)));
      }
      bool isPlain = isa<TensorType>(input.getType());
      Node *element = space.load(input, axesOf(labels));
      factors[side] = {input, labels.str(),
                       isPlain ? space.unwiden(element) : element};
    }
    return llvm::all_of(op.getInputs().getTypes(), llvm::IsaPred<TensorType>);
  }

  void explain(const Factor &factor, const Twine &reason) {
    emitRemark(op.getLoc())
        << "the dequantize of operand " << &factor - factors.data()
        << " is not raised, so its values go through memory: " << reason;
  }

  std::optional<Dequantized> readFloatFactor(Factor &factor) {
    std::optional<Dequantized> value = readDequantized(space, b, factor.plain);
    if (!value)
      return std::nullopt;
    Digits all = space.dependenceOf(value->codes);
    Blocks blocks = findBlocks(space, axesOf(factor.labels),
                               findScaleDigits(space, *value));
    // A mask or a few numbers that were cast to floats are no codes.
    if (!space.containsAll(all, space.dependenceOf(factor.plain)) ||
        (value->whole && value->whole->node->type.isInteger(1)))
      return std::nullopt;
    if (!value->hasOnlyCodes() && !all.empty() &&
        space.containsAll(space.flatten(blocks.index), all))
      value->obstacle =
          "its scale or zero point is not the same in any block of "
          "neighbouring elements; order the codes by their groups";
    if (value->obstacle.empty())
      return value;
    explain(factor, value->obstacle);
    return std::nullopt;
  }

  /// A zero point leaves the sum, which it must not vary along.
  std::optional<Dequantized> readIntegerFactor(Factor &factor) {
    if (!factor.plain->type.isSignlessInteger())
      return std::nullopt;
    Whole whole = readInteger(space, factor.plain, /*isSigned=*/true);
    std::optional<Dequantized> value = readShiftedInteger(space, whole);
    Node *difference = space.open(whole.node);
    // Sums wrap alike, so here a zero point may be any i32.
    if (!value && difference->applies<arith::SubIOp>() &&
        difference->type.isInteger(32)) {
      Whole codes =
          readInteger(space, difference->operands[0], /*isSigned=*/true);
      Whole zero =
          readInteger(space, difference->operands[1], /*isSigned=*/true);
      if (Type type = codes.findCodeType())
        value = {.codes = codes.node,
                 .codeType = type,
                 .whole = codes,
                 .zero = zero.node,
                 .wholeZero = zero};
    }
    if (!value || !value->zero)
      return value;
    StringRef summed = equation.getContractedLabels();
    if (!space.containsAny(space.dependenceOf(value->zero),
                           space.flatten(axesOf(summed))) &&
        llvm::all_of(summed, [&](char label) {
          return llvm::all_of(factors, [&](Factor &each) {
            return StringRef(each.labels).contains(label);
          });
        }))
      return value;
    explain(factor, "in a sum of integers, a zero point must not vary along "
                    "the sum; convert the codes to floats");
    return std::nullopt;
  }

  void checkRoundings(unsigned side, bool isLast) {
    Factor &own = factors[side], &other = factors[1 - side];
    if (!own.quantized || options.dropRoundings)
      return;
    // Beside codes, a kernel rounds nothing.
    bool meetsCodes =
        other.quantized && (!isLast || other.quantized->roundsNoMoreThan({}));
    if (own.quantized->roundsNoMoreThan(meetsCodes ? Type()
                                                   : other.plain->type))
      return;
    std::string type;
    llvm::raw_string_ostream stream(type);
    llvm::interleave(own.quantized->roundings, stream, " and ");
    explain(own, "it rounds them to " + type +
                     ", and a kernel would not; dequantize in f32, or pass "
                     "drop-roundings");
    own.quantized.reset();
  }

  /// Front ends repeat a matrix of weights for each entry of a batch.
  void dropBroadcastLabels() {
    for (unsigned side : {1, 0}) {
      Digits varying = space.dependenceOf(factors[side].plain);
      llvm::erase_if(factors[side].labels, [&](char label) {
        return equation.getOutputLabels().contains(label) &&
               StringRef(factors[1 - side].labels).contains(label) &&
               !space.containsAny(varying, digits[label]);
      });
    }
  }

  /// Puts the labels in the order of the axes in memory, so nothing is
  /// transposed.
  void sortLabels(std::string &labels, Node *element) {
    Digits stored = space.findStoredOrder(element);
    SmallVector<size_t> places;
    SmallVector<std::pair<int64_t, char>> ranked;
    for (auto [place, label] : llvm::enumerate(labels))
      if (Digits own = space.split(digits[label]);
          !own.empty() && space.containsAll(stored, own)) {
        places.push_back(place);
        ranked.emplace_back(llvm::find(stored, own.back()) - stored.begin(),
                            label);
      }
    llvm::sort(ranked);
    for (auto [place, entry] : llvm::zip_equal(places, ranked))
      labels[place] = entry.second;
  }

  Value buildOperand(Factor &factor, bool isInteger) {
    if (!factor.quantized && getLatticeNode(factor.plain->type).empty())
      factor.plain = space.load(
          factor.original,
          axesOf(equation.getOperandLabels(&factor - factors.data())));
    sortLabels(factor.labels,
               factor.quantized ? factor.quantized->codes : factor.plain);
    if (!factor.quantized)
      return space.emit(b, factor.plain, axesOf(factor.labels));
    Dequantized value = *factor.quantized;
    if (isInteger)
      value.zero = nullptr;
    return buildQuantized(space, b, value, axesOf(factor.labels));
  }

  /// The sum of `(x - p) * (w - q)` is that of `x * w - p * w - q * x + p * q`.
  Value subtractZeros(EinsumOp product) {
    SmallVector<Node *> terms = {
        space.load(product, axesOf(equation.getOutputLabels()))};
    SmallVector<Whole> zeros;
    for (unsigned side : {0, 1}) {
      const std::optional<Dequantized> &value = factors[side].quantized;
      if (!value || !value->wholeZero)
        continue;
      std::string kept = factors[1 - side].labels;
      llvm::erase_if(kept, [&](char label) {
        return equation.getContractedLabels().contains(label);
      });
      Value sums = EinsumOp::create(b, factors[1 - side].labels + "->" + kept,
                                    product.getInputs()[1 - side]);
      terms.append({value->zero, space.load(sums, axesOf(kept))});
      zeros.push_back(*value->wholeZero);
    }
    if (zeros.empty())
      return product;
    Type i32 = b.getI32Type();
    Value count = b.createOrFold<arith::IndexCastOp>(
        i32, space.sizes.buildValue(b, space.sizeOf(space.flatten(axesOf(
                                           equation.getContractedLabels())))));
    return space.emit(
        b, terms, axesOf(equation.getOutputLabels()), i32,
        [&](Builder &inner, ValueRange x) {
          Value sum = x[0], both = count;
          for (auto [index, zero] : llvm::enumerate(zeros)) {
            Value point = zero.convert(inner, x[1 + 2 * index], i32);
            sum = arith::SubIOp::create(
                inner, sum,
                arith::MulIOp::create(inner, point, x[2 + 2 * index]));
            both = arith::MulIOp::create(inner, both, point);
          }
          return zeros.size() == 2 ? arith::AddIOp::create(inner, sum, both)
                                   : sum;
        });
  }

  EinsumOp op;
  Equation equation;
  const RaiseOptions &options;
  Space space;
  Builder b;
  std::map<char, Digits> digits;
  std::array<Factor, 2> factors;
};
} // namespace

void raiseOperands(func::FuncOp function, const RaiseOptions &options) {
  Sizes sizes(function);
  for (EinsumOp op : collect<EinsumOp>(function))
    Product(op, sizes, options).raise();
}

} // namespace lowp::raising
