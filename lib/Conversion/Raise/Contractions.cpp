//===- Contractions.cpp - Linalg's sums of products become einsums --------===//
//
// Whatever the body does to a factor becomes an elementwise op of its own, so
// that one matcher finds a dequantize inside the contraction and before it.
//
//===----------------------------------------------------------------------===//

#include "Steps.h"

#include "lowp/Dialect/Lowp/IR/Promotion.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"

using namespace mlir;

namespace lowp::raising {

namespace {
/// One bit for each loop.
using LoopSet = uint32_t;

class Contraction {
public:
  Contraction(linalg::LinalgOp op, Sizes &sizes)
      : op(op), sizes(sizes), b(op.getLoc(), op) {}

  /// Whether the op is a matrix product, and not some other reduction.
  bool match() {
    constexpr unsigned kMaxLoops = 26;
    if (op->getNumResults() != 1 || !op.hasPureTensorSemantics() ||
        op.getNumReductionLoops() == 0 || op.getNumLoops() > kMaxLoops ||
        !isMemoryEffectFree(op) ||
        !op.getIndexingMapsArray().back().isProjectedPermutation())
      return false;
    std::optional<Accumulation> body = readAccumulation(op);
    if (!body || !isa<arith::AddFOp, arith::AddIOp>(body->combiner))
      return false;
    all = (LoopSet{1} << op.getNumLoops()) - 1;
    summed = all & ~loopsIn(op.getIndexingMapsArray().back());
    if (std::cmp_not_equal(llvm::popcount(summed), op.getNumReductionLoops()) ||
        slidesWindow())
      return false;
    findLoopsOfValues();
    Value term = body->term;
    for (Operation *cast;
         isa_and_present<arith::ExtFOp, arith::ExtSIOp, arith::ExtUIOp>(
             cast = term.getDefiningOp());
         roundsProducts = true)
      term = cast->getOperand(0);
    return findFactors(term);
  }

  bool hasExactProducts() const {
    auto isExtendedArgument = [&](const SmallVector<Value> &factor) {
      Value stored = stripExtension(factor.front());
      return factor.size() == 1 && isa<BlockArgument>(stored) &&
             (getElement().isF32()
                  ? stored.getType().getIntOrFloatBitWidth() <= 16
                  : stored.getType().isInteger(8));
    };
    return !roundsProducts && llvm::all_of(factors, isExtendedArgument) &&
           (getElement().isF32() || getElement().isInteger(32));
  }

  std::optional<StringRef> findObstacle() const {
    if (roundsProducts)
      return "it rounds each product to a narrower type than that of the sum; "
             "extend the factors, and not the product";
    if (!isa<FloatType>(getElement()) &&
        (getElement().isIndex() || !getElement().isInteger() ||
         getElement().getIntOrFloatBitWidth() > 32 ||
         getElement().getIntOrFloatBitWidth() < 8))
      return "lowp.einsum sums floats, or integers of 8 to 32 bits";
    for (LoopSet loops :
         {loopsOf(factors[0]), loopsOf(factors[1]), all & ~summed})
      if (llvm::popcount(loops) > kMaxRank)
        return "an operand or the result has more than 8 axes";
    if (getLatticeNode(RankedTensorType::get({}, getElement())).empty())
      return "lowp.einsum does not take its element type";
    return std::nullopt;
  }

  void rewrite() {
    std::string equation;
    SmallVector<Value> operands;
    for (ArrayRef<Value> factor : factors) {
      auto [tensor, map] = buildOperand(factor);
      equation += (operands.empty() ? "" : ",") + labelsOf(map);
      operands.push_back(tensor);
    }
    equation += "->" + labelsOf(op.getIndexingMapsArray().back());

    Value init = op.getDpsInits().front();
    Space space(sizes);
    bool startsAtZero =
        space.numberOf(space.load(init, space.addAxes(init))) == 0;
    Type element = getElement(), wide = element;
    if (element.isInteger())
      wide = b.getI32Type();
    else if (element.getIntOrFloatBitWidth() < (startsAtZero ? 16 : 32))
      wide = b.getF32Type();
    Value result = EinsumOp::create(
        b, cast<ShapedType>(init.getType()).clone(wide), equation, operands);
    if (wide != element || !startsAtZero)
      result = mapElements(
          b, startsAtZero ? SmallVector{result} : SmallVector{result, init},
          element,
          [&](Builder &inner, ValueRange x) { return finish(inner, x); });
    replaceValue(b, op->getResult(0), result);
  }

private:
  Type getElement() const { return getElementTypeOrSelf(op->getResult(0)); }

  /// The sum in the result's type, plus any init.
  Value finish(Builder &inner, ValueRange x) const {
    Type element = getElement();
    Value sum = x[0];
    if (element.isInteger()) {
      if (sum.getType() != element)
        sum = arith::TruncIOp::create(inner, element, sum);
      return x.size() == 1 ? sum : arith::AddIOp::create(inner, sum, x[1]);
    }
    if (x.size() > 1)
      sum = arith::AddFOp::create(inner, sum,
                                  convertFloat(inner, x[1], sum.getType()));
    return convertFloat(inner, sum, element);
  }

  static LoopSet loopsIn(AffineMap map) {
    LoopSet loops = 0;
    for (unsigned loop : llvm::seq(map.getNumDims()))
      loops |= map.isFunctionOfDim(loop) ? LoopSet{1} << loop : 0;
    return loops;
  }

  static std::string labelsOf(AffineMap map) {
    std::string labels;
    for (unsigned axis : llvm::seq(map.getNumResults()))
      labels += labelOfLoop(map.getDimPosition(axis));
    return labels;
  }

  /// Whether one index mixes summed loops with others, as a convolution's does.
  bool slidesWindow() {
    for (AffineMap map : op.getIndexingMapsArray())
      for (unsigned axis : llvm::seq(map.getNumResults()))
        if (LoopSet loops = loopsIn(map.getSubMap(axis));
            (loops & summed) && (loops & ~summed))
          return true;
    return false;
  }

  void findLoopsOfValues() {
    for (OpOperand *input : op.getDpsInputOperands())
      dependence[op.getMatchingBlockArgument(input)] =
          loopsIn(op.getMatchingIndexingMap(input));
    for (Operation &inner : *op.getBlock()) {
      LoopSet loops =
          inner.getNumRegions() ? all : loopsOf(inner.getOperands());
      if (auto index = dyn_cast<linalg::IndexOp>(inner))
        loops = LoopSet{1} << index.getDim();
      for (Value result : inner.getResults())
        dependence[result] = loops;
    }
  }

  LoopSet loopsOf(ValueRange values) const {
    LoopSet loops = 0;
    for (Value value : values)
      loops |= dependence.lookup(value);
    return loops;
  }

  Operation *asProduct(Value value) const {
    Operation *product = value.getDefiningOp();
    return isa_and_present<arith::MulFOp, arith::MulIOp>(product) &&
                   product->getParentOp() == op
               ? product
               : nullptr;
  }

  /// A scale that multiplies the product of both goes with one of them.
  bool findFactors(Value term) {
    SmallVector<Value> scales;
    Operation *product = asProduct(term);
    auto isOuter = [&](unsigned side) {
      Value own = product->getOperand(side),
            other = product->getOperand(1 - side);
      Operation *inner = asProduct(own);
      return inner && loopsOf(own) == all &&
             ((loopsOf(other) & summed) != summed ||
              llvm::none_of(inner->getOperands(),
                            [&](Value x) { return loopsOf(x) == all; }));
    };
    while (product && (isOuter(0) || isOuter(1))) {
      unsigned side = isOuter(0) ? 0 : 1;
      scales.push_back(product->getOperand(1 - side));
      product = asProduct(product->getOperand(side));
    }
    if (!product)
      return false;
    factors = {{{product->getOperand(0)}, {product->getOperand(1)}}};
    for (Value scale : llvm::reverse(scales)) {
      auto covers = [&](unsigned side) {
        return !(loopsOf(scale) & ~loopsOf(factors[side]));
      };
      if (!covers(0) && !covers(1))
        return false;
      factors[covers(1) ? 1 : 0].push_back(scale);
    }
    LoopSet lhs = loopsOf(factors[0]), rhs = loopsOf(factors[1]);
    return (lhs & rhs & summed) == summed && (lhs | rhs) == all &&
           (lhs != rhs ||
            !isa<linalg::GenericOp, linalg::ReduceOp>(op.getOperation()));
  }

  static Value stripExtension(Value value) {
    while (
        isa_and_present<arith::ExtFOp, arith::ExtSIOp>(value.getDefiningOp()))
      value = value.getDefiningOp()->getOperand(0);
    return value;
  }

  /// A tensor of the factor's values, and the loops along its axes.
  std::pair<Value, AffineMap> buildOperand(ArrayRef<Value> factor) {
    if (auto argument = dyn_cast<BlockArgument>(stripExtension(factor.front()));
        argument && factor.size() == 1 &&
        argument.getOwner() == op.getBlock()) {
      OpOperand *input = op.getMatchingOpOperand(argument);
      AffineMap map = op.getMatchingIndexingMap(input);
      if (map.isProjectedPermutation() &&
          !getLatticeNode(input->get().getType()).empty())
        return {input->get(), map};
    }
    LoopSet loops = loopsOf(factor);
    SmallVector<AffineExpr> axes,
        renumbered(op.getNumLoops(), b.getAffineConstantExpr(0));
    Shape shape;
    for (unsigned loop : llvm::seq(op.getNumLoops())) {
      Value operand;
      unsigned axis = 0;
      if (!(loops >> loop & 1) ||
          failed(op.mapIterationSpaceDimToOperandDim(loop, operand, axis)))
        continue;
      renumbered[loop] = b.getAffineDimExpr(axes.size());
      axes.push_back(b.getAffineDimExpr(loop));
      shape.push_back(sizes.of(operand, axis));
    }
    SmallVector<Value> inputs, arguments;
    SmallVector<AffineMap> maps;
    for (OpOperand *input : op.getDpsInputOperands()) {
      if (loopsOf(op.getMatchingBlockArgument(input)) & ~loops)
        continue;
      inputs.push_back(input->get());
      arguments.push_back(op.getMatchingBlockArgument(input));
      maps.push_back(op.getMatchingIndexingMap(input).replaceDimsAndSymbols(
          renumbered, {}, axes.size(), 0));
    }
    // The source multiplies a scale with a product, so here it must not round.
    Type element = getElement();
    if (factor.size() > 1 && isa<FloatType>(element) && !element.isF64())
      element = b.getF32Type();
    auto body = [&](Builder &inner, ValueRange elements) {
      IRMapping copies;
      copies.map(arguments, elements);
      for (auto index : op.getBlock()->getOps<linalg::IndexOp>())
        if (auto loop = dyn_cast<AffineDimExpr>(renumbered[index.getDim()]))
          copies.map(index.getResult(),
                     linalg::IndexOp::create(inner, loop.getPosition()));
      Value product;
      for (Value value : factor) {
        Value own = copySlice(inner, value, copies, [&](Operation *from) {
          return from->getParentOp() == op;
        });
        if (isa<FloatType>(element))
          own = convertFloat(inner, own, element);
        if (!product)
          product = own;
        else if (own.getType().isInteger())
          product = arith::MulIOp::create(inner, product, own);
        else
          product = arith::MulFOp::create(inner, product, own);
      }
      return product;
    };
    return {
        tabulate(b, sizes.buildEmpty(b, shape, element), inputs, maps, body),
        AffineMap::get(op.getNumLoops(), 0, axes, b.getContext())};
  }

  linalg::LinalgOp op;
  Sizes &sizes;
  Builder b;
  LoopSet all = 0, summed = 0;
  DenseMap<Value, LoopSet> dependence;
  /// Each is a product of values in the body.
  std::array<SmallVector<Value>, 2> factors;
  bool roundsProducts = false;
};
} // namespace

void raiseContractions(func::FuncOp function, bool onlyExact) {
  SmallVector<linalg::LinalgOp> ops = collect<linalg::LinalgOp>(function);
  llvm::erase_if(ops, [&](linalg::LinalgOp op) {
    return op->use_empty() ||
           (onlyExact &&
            !isa<linalg::ContractionOpInterface>(op.getOperation()));
  });
  if (ops.empty())
    return;
  Sizes sizes(function);
  for (linalg::LinalgOp op : ops) {
    Contraction contraction(op, sizes);
    if (!contraction.match())
      continue;
    std::optional<StringRef> obstacle = contraction.findObstacle();
    if (obstacle && !onlyExact)
      emitRemark(op.getLoc())
          << "this contraction is not raised: " << *obstacle;
    if (!obstacle && (!onlyExact || contraction.hasExactProducts()))
      contraction.rewrite();
  }
}

} // namespace lowp::raising
