//===- Attentions.cpp - Matmul, softmax and matmul become an attention ----===//

#include "../Quantized/Dequantized.h"
#include "../Steps.h"
#include "Biases.h"

#include "mlir/Dialect/Tensor/IR/Tensor.h"

using namespace mlir;

namespace lowp::raising {

/// The largest head that a kernel takes.
static constexpr int64_t kMaxRaisedHead = 256;

/// The last of the values that only move or round the elements of `value`.
static Value findLastCopy(Value value) {
  bool isRounded = false;
  while (value.hasOneUse()) {
    Operation *user = *value.user_begin();
    bool rounds = findTruncation(user) != nullptr;
    auto structured = dyn_cast<linalg::LinalgOp>(user);
    bool moves = isa<tensor::ExpandShapeOp, tensor::CollapseShapeOp>(user) ||
                 (structured && user->getNumResults() == 1 &&
                  structured.getNumDpsInputs() == 1 &&
                  structured.getBlock()->back().getOperand(0) ==
                      structured.getBlock()->getArgument(0) &&
                  llvm::all_of(structured.getIndexingMapsArray(),
                               std::mem_fn(&AffineMap::isPermutation)));
    if (user->getOperand(0) != value ||
        !(moves || (rounds && !std::exchange(isRounded, true))))
      break;
    value = user->getResult(0);
  }
  return value;
}

static Digits filterDigits(ArrayRef<Digit> digits, ArrayRef<Digit> by,
                           bool isIn) {
  return llvm::filter_to_vector<2>(digits, [&](Digit digit) {
    return llvm::is_contained(by, digit) == isIn;
  });
}

namespace {
/// Q, K or V.
struct TokenOperand {
  Node *plain = nullptr;
  std::optional<Dequantized> quantized;
  /// Whether `plain` lacks a scale that was applied to the logits.
  bool hasMoreScales = false;
};

class AttentionChain {
public:
  AttentionChain(Value result, Sizes &sizes, const RaiseOptions &options)
      : result(result), options(options), space(sizes),
        axes(space.addAxes(result)),
        b(result.getLoc(), result.getDefiningOp()) {}

  bool match(EinsumOp last) {
    Node *node = space.open(space.load(result, axes));
    if (node->applies<arith::TruncFOp>())
      node = space.open(node->operands[0]);
    auto elements =
        node->value == last ? openEinsum(space, node, keys) : std::nullopt;
    if (!elements || keys.empty())
      return false;
    for (unsigned side : {0, 1})
      if (std::optional<Softmax> found =
              readSoftmax(space, (*elements)[side], keys)) {
        softmax = *found;
        values = space.unwiden((*elements)[1 - side]);
        operands = {{{softmax.q}, {softmax.k}, {values}}};
        return true;
      }
    return false;
  }

  /// Also decides on the operands, the mask and the axes.
  std::optional<StringRef> findObstacle() {
    if (!softmax.obstacle.empty())
      return softmax.obstacle;
    if (softmax.isNarrow && !options.dropRoundings)
      return "it rounds its logits to 16 bits, and a kernel would not; compute "
             "the softmax and its logits in f32, or pass drop-roundings";
    if (!isScaleType(getElementTypeOrSelf(result)) ||
        !std::isfinite(static_cast<float>(softmax.scale)))
      return "its result is not f16, bf16 or f32, or its scale is not finite";
    for (TokenOperand &operand : operands)
      operand.quantized = readDequantized(space, b, operand.plain);
    if (!placeFactors())
      return "it multiplies the logits by something that is neither a constant "
             "nor a scale of Q or K";
    readMask();
    assignDigits();
    if (!llvm::all_of(llvm::seq(3U),
                      [&](unsigned index) { return chooseOperand(index); }))
      return "Q, K and V must be f16 or bf16, or FP8 or int8 codes with a "
             "scale that is the same in a whole token and no zero point";
    for (const Digits *head : {&softmax.channels, &outputs})
      if (int64_t size = space.sizeOf(*head).staticSize();
          size < 1 || size > kMaxRaisedHead)
        return "its head sizes must be static and at most 256";
    if (fillsRows() && operands[0].quantized)
      return "a row whose keys are all hidden has a finite logit for each; "
             "hide them with minus infinity";
    return std::nullopt;
  }

  void rewrite() {
    bool isTokenMajor = comesFirst(queries, heads());
    auto order = [&](const Digits &head, const Digits &token,
                     const Digits &channel) {
      return isTokenMajor ? Index{batch, token, head, channel}
                          : Index{batch, head, token, channel};
    };

    std::array<Index, 3> layouts = {order(heads(), queries, softmax.channels),
                                    order(keyHeads, keys, softmax.channels),
                                    order(keyHeads, keys, outputs)};
    bool hasBias =
        fillsRows() || !softmax.conditions.empty() || !softmax.biases.empty();
    Value bias;
    if (hasBias)
      bias = fillsRows() ? fillRows(layouts[0])
                         : buildBias(space, b, softmax,
                                     {batch, heads(), queries, keys});
    SmallVector<Value> values;
    for (auto [operand, layout] : llvm::zip_equal(operands, layouts))
      values.push_back(
          operand.quantized
              ? buildQuantized(space, b, *operand.quantized, layout)
              : space.emit(b, operand.plain, layout));

    if (llvm::is_contained(values, Value()) || (hasBias && !bias))
      return;

    Index layout = order(heads(), queries, outputs);
    SmallVector<int64_t> shape = staticSizes(space.shapeOf(layout));
    Value none;
    auto op = AttentionOp::create(
        b, RankedTensorType::get(shape, getElementTypeOrSelf(result)), Type(),
        values[0], values[1], values[2], none, none, none, none, none, bias,
        none, nullptr, nullptr, nullptr,
        b.getF32FloatAttr(static_cast<float>(softmax.scale)), nullptr, nullptr);
    setClauses(op, isTokenMajor);
    if (Value raised = space.emit(b, space.load(op.getOutput(), layout), axes))
      replaceValue(b, result, raised);
  }

private:
  Digits heads() const { return space.flatten({keyHeads, members}); }

  bool comesFirst(const Digits &one, const Digits &other) const {
    Digits order = space.flatten(axes);
    return !one.empty() && !other.empty() &&
           llvm::find(order, space.split(one).front()) <
               llvm::find(order, space.split(other).front());
  }

  /// A scale that is applied to the logits goes back to its codes.
  bool placeFactors() {
    return llvm::all_of(softmax.factors, [&](Node *factor) {
      for (TokenOperand &operand : MutableArrayRef(operands).take_front(2)) {
        Digits own = space.dependenceOf(factor),
               all = space.dependenceOf(operand.plain);
        if (operand.quantized && !operand.quantized->offset &&
            space.containsAll(all, own)) {
          operand.quantized->scales.push_back(factor);
          operand.hasMoreScales = true;
          return true;
        }
      }
      return false;
    });
  }

  /// Those along which K or V varies.
  Digits findSharedDigits() {
    Digits digits = space.dependenceOf(softmax.k);
    digits.append(space.dependenceOf(values));
    return digits;
  }

  void readMask() {
    SmallVector<Condition> others = softmax.conditions;
    band = takeBand(space, others, keys);
    Digits shared = findSharedDigits();
    if (band && (space.containsAny(shared, band->queries) ||
                 (std::isfinite(softmax.hiddenLogit) &&
                  !(others.empty() && softmax.biases.empty() &&
                    band->leavesEachRowAKey))))
      band.reset();
    if (band)
      softmax.conditions = others;
  }

  /// Any split of the rows into sequences, heads and queries means the same, so
  /// long as K and V do not vary along queries or along the heads of a group.
  void assignDigits() {
    Digits shared = findSharedDigits(), ofWeights;
    SmallVector<Node *> nodes = {softmax.q, softmax.k};
    for (const LogitEdit &edit : softmax.edits)
      nodes.push_back(edit.node);
    for (Node *node : llvm::concat<Node *>(nodes, softmax.factors))
      ofWeights.append(space.dependenceOf(node));

    Digits all = space.flatten(axes),
           rows = filterDigits(all, space.split(ofWeights), true);
    outputs = filterDigits(all, rows, false);
    batch = filterDigits(rows, space.split(shared), true);
    members = filterDigits(rows, batch, false);
    if (!batch.empty())
      keyHeads = {batch.pop_back_val()};
    if (band) {
      queries = space.split(band->queries);
    } else if (!members.empty()) {
      // A dynamic size counts as the largest.
      queries = {*llvm::max_element(members, [&](Digit one, Digit other) {
        return static_cast<uint64_t>(space.sizeOf(one).staticSize()) <
               static_cast<uint64_t>(space.sizeOf(other).staticSize());
      })};
    }
    members = filterDigits(members, queries, false);
  }

  bool chooseOperand(unsigned index) {
    TokenOperand &operand = operands[index];
    if (const std::optional<Dequantized> &value = operand.quantized) {
      Digits scaled = findScaleDigits(space, *value);
      bool isTaken = value->codeType.isSignlessInteger() ||
                     isa<Float8E4M3FNType, Float8E5M2Type>(value->codeType);
      bool variesInToken = index < 2
                               ? space.containsAny(scaled, softmax.channels)
                               : space.containsAny(scaled, outputs) &&
                                     space.containsAny(scaled, keys);
      Type partner = operands[0].quantized ? Type() : softmax.q->type;
      if (isTaken && !variesInToken && !value->zero && !value->offset &&
          value->obstacle.empty() &&
          (value->scales.size() < 2 || llvm::none_of(value->scales,
                                                     [](Node *scale) {
                                                       return isNarrowScale(
                                                           scale->type);
                                                     })) &&
          (options.dropRoundings || value->roundsNoMoreThan(partner))) {
        if (value->codeType.isInteger())
          operand.quantized->codeType = b.getI8Type();
        return true;
      }
    }
    operand.quantized.reset();
    return !operand.hasMoreScales &&
           (operand.plain->type.isF16() || operand.plain->type.isBF16());
  }

  bool fillsRows() const { return std::isfinite(softmax.hiddenLogit) && !band; }

  /// Gives the bias, and makes the query of each hidden row 0.
  Value fillRows(const Index &layout) {
    std::optional<FilledBias> filled =
        buildFilledBias(space, b, softmax, {batch, heads(), queries, keys});
    if (!filled)
      return {};
    Node *q = operands[0].plain;
    Value zeroed =
        space.emit(b, {filled->isHidden, q}, layout, q->type,
                   [&](Builder &inner, ValueRange x) {
                     return arith::SelectOp::create(
                         inner, x[0], buildNumber(inner, q->type, 0), x[1]);
                   });
    if (!zeroed)
      return {};
    operands[0].plain = space.load(zeroed, layout);
    return filled->bias;
  }

  void setClauses(AttentionOp op, bool isTokenMajor) {
    if (isTokenMajor)
      op.setLayout(TokenLayout::Bshd);
    if (band)
      op.setMask(band->mask);
    if (band && band->left >= 0)
      op.setWindow(ArrayRef<int64_t>({band->left, -1}));
    if (softmax.cap)
      op.setSoftcapAttr(b.getF32FloatAttr(static_cast<float>(*softmax.cap)));
    // FP8 tensor cores would round the weights to E4M3.
    if (isNarrowFloat(getStoredElement(op.getV().getType())))
      op.setAccumulate(Accumulate::Exact);
  }

  Value result;
  const RaiseOptions &options;
  Space space;
  Index axes;
  Builder b;
  Softmax softmax;
  Node *values = nullptr;
  std::array<TokenOperand, 3> operands;
  std::optional<Band> band;
  /// A query head is a key head and a member of its group.
  Digits batch, keyHeads, members, queries, keys, outputs;
};
} // namespace

void raiseAttentions(func::FuncOp function, const RaiseOptions &options) {
  Sizes sizes(function);
  for (EinsumOp op : collect<EinsumOp>(function))
    for (Value result : {findLastCopy(op), Value(op)}) {
      AttentionChain chain(result, sizes, options);
      if (!chain.match(op))
        continue;
      if (std::optional<StringRef> obstacle = chain.findObstacle())
        emitRemark(op.getLoc())
            << "this attention is not raised, so its logits go through memory: "
            << *obstacle;
      else
        chain.rewrite();
      break;
    }
}

} // namespace lowp::raising
