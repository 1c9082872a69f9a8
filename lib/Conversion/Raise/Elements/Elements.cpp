//===- Elements.cpp - One element of a tensor, as an expression -----------===//

#include "Elements.h"

#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/Matchers.h"

using namespace mlir;

namespace lowp::raising {

/// How many elementwise ops a question follows. A residual stream is a chain of
/// them through the whole model.
static constexpr int kMaxOpenedOps = 48;
/// The most ops in a body that is followed, which bounds the depth of
/// recursion.
static constexpr size_t kMaxBodyOps = 128;

Node *Space::load(Value tensor, Index index) {
  return add({.kind = Node::Kind::Load,
              .type = getElementTypeOrSelf(tensor),
              .value = tensor,
              .index = std::move(index)});
}

Node *Space::scalar(Value value) {
  TypedAttr constant;
  if (!matchPattern(value, m_Constant(&constant)) ||
      !isa<IntegerAttr, FloatAttr>(constant))
    return add(
        {.kind = Node::Kind::Scalar, .type = value.getType(), .value = value});
  return add({.kind = Node::Kind::Constant,
              .type = value.getType(),
              .constant = constant});
}

std::optional<Digits> Space::evaluate(AffineExpr expr, const Index &loops,
                                      const Polynomial &size) {
  if (auto loop = dyn_cast<AffineDimExpr>(expr))
    return loops[loop.getPosition()];
  auto binary = dyn_cast<AffineBinaryOpExpr>(expr);
  if (!binary)
    return expr == 0 && size == 1 ? std::optional(Digits()) : std::nullopt;
  if (expr.getKind() == AffineExprKind::Add) {
    // An outer index times the size of an inner one, plus that one.
    auto outer = dyn_cast<AffineBinaryOpExpr>(binary.getLHS());
    auto inner = dyn_cast<AffineDimExpr>(binary.getRHS());
    if (!outer || !inner || outer.getKind() != AffineExprKind::Mul ||
        !isa<AffineDimExpr>(outer.getLHS()) ||
        outer.getRHS() != sizeOf(loops[inner.getPosition()]).staticSize())
      return std::nullopt;
    return flatten({loops[cast<AffineDimExpr>(outer.getLHS()).getPosition()],
                    loops[inner.getPosition()]});
  }
  auto loop = dyn_cast<AffineDimExpr>(binary.getLHS());
  auto divisor = dyn_cast<AffineConstantExpr>(binary.getRHS());
  bool isQuotient = expr.getKind() == AffineExprKind::FloorDiv;
  if (!loop || !divisor || divisor.getValue() < 1 ||
      !(isQuotient || expr.getKind() == AffineExprKind::Mod))
    return std::nullopt;
  auto parts = divide(loops[loop.getPosition()], divisor.getValue(),
                      isQuotient ? std::optional(size) : std::nullopt);
  if (!parts)
    return std::nullopt;
  return (*parts)[isQuotient ? 0 : 1];
}

/// The quotient or remainder of a position by a constant, or null.
Node *Space::dividePosition(Operation *op, ArrayRef<Node *> operands) {
  bool isQuotient =
      isa<arith::DivUIOp, arith::DivSIOp, arith::FloorDivSIOp>(op);
  if (!(isQuotient || isa<arith::RemUIOp, arith::RemSIOp>(op)) ||
      operands[0]->kind != Node::Kind::Position)
    return nullptr;
  double divisor = numberOf(operands[1]).value_or(0);
  if (divisor < 1 || divisor > INT32_MAX)
    return nullptr;
  auto parts =
      divide(operands[0]->index.front(), static_cast<int64_t>(divisor));
  if (!parts)
    return nullptr;
  return add({.kind = Node::Kind::Position,
              .type = operands[0]->type,
              .index = {(*parts)[isQuotient ? 0 : 1]}});
}

Node *Space::instantiate(linalg::LinalgOp op, const Index &loops,
                         Value wanted) {
  Block *body = op.getBlock();
  if (!llvm::hasNItemsOrLess(*body, kMaxBodyOps))
    return nullptr;
  DenseMap<Value, Node *> known;
  auto read = [&](OpOperand &operand) -> Node * {
    if (op.isScalar(&operand))
      return scalar(operand.get());
    Index index;
    for (auto [expr, size] :
         llvm::zip_equal(op.getMatchingIndexingMap(&operand).getResults(),
                         sizes.shapeOf(operand.get()))) {
      std::optional<Digits> digits = evaluate(expr, loops, size);
      // The op may read only a part of the tensor.
      if (!digits || failed(verifyCompatibleDims(
                         {size.staticSize(), sizeOf(*digits).staticSize()})))
        return nullptr;
      index.push_back(*digits);
    }
    return load(operand.get(), index);
  };
  auto make = [&](auto &self, Value value) -> Node * {
    if (Node *made = known.lookup(value))
      return made;
    Operation *inner = value.getDefiningOp();
    if (value.getParentBlock() != body || matchPattern(value, m_Constant()))
      return scalar(value);
    if (!inner)
      return known[value] =
                 read(*op.getMatchingOpOperand(cast<BlockArgument>(value)));
    if (auto position = dyn_cast<linalg::IndexOp>(inner))
      return add({.kind = Node::Kind::Position,
                  .type = value.getType(),
                  .index = {loops[position.getDim()]}});
    bool extracts = isa<tensor::ExtractOp>(inner);
    if (inner->getNumResults() != 1 || inner->getNumRegions() != 0 ||
        (extracts && inner->getOperand(0).getParentBlock() == body))
      return nullptr;
    SmallVector<Node *, 3> operands;
    for (Value operand : inner->getOperands().drop_front(extracts ? 1 : 0))
      if (!operands.emplace_back(self(self, operand)))
        return nullptr;
    Node *node = dividePosition(inner, operands);
    return known[value] = node ? node
                               : add({.kind = Node::Kind::Apply,
                                      .type = value.getType(),
                                      .op = inner,
                                      .operands = operands});
  };
  return make(make, wanted);
}

/// The loops of `op` at one element of a result. Reduced ones have no digits.
static std::optional<Index> findLoops(linalg::LinalgOp op, OpResult result,
                                      const Index &index) {
  AffineMap map = op.getIndexingMapMatchingResult(result);
  if (!op.hasPureTensorSemantics() || !isMemoryEffectFree(op) ||
      !map.isProjectedPermutation(/*allowZeroInResults=*/true))
    return std::nullopt;
  Index loops(op.getNumLoops());
  unsigned found = 0;
  for (auto [expr, digits] : llvm::zip_equal(map.getResults(), index))
    if (auto loop = dyn_cast<AffineDimExpr>(expr)) {
      loops[loop.getPosition()] = digits;
      ++found;
    } else if (!digits.empty()) {
      return std::nullopt;
    }
  return found == op.getNumParallelLoops() ? std::optional(loops)
                                           : std::nullopt;
}

Node *Space::stepBack(OpResult tensor, const Index &index) {
  Operation *op = tensor.getOwner();
  if (SplatElementsAttr splat; matchPattern(op, m_Constant(&splat)) &&
                               splat.getElementType().isIntOrIndexOrFloat())
    return add({.kind = Node::Kind::Constant,
                .type = splat.getElementType(),
                .constant = splat.getSplatValue<TypedAttr>()});
  if (auto splat = dyn_cast<tensor::SplatOp>(op))
    return scalar(splat.getInput());
  if (auto cast = dyn_cast<tensor::CastOp>(op))
    return cast.getSource().getType().hasRank() ? load(cast.getSource(), index)
                                                : nullptr;
  if (auto expand = dyn_cast<tensor::ExpandShapeOp>(op)) {
    Index joined;
    for (const ReassociationIndices &axes : expand.getReassociationIndices())
      joined.push_back(
          flatten(ArrayRef(index).slice(axes.front(), axes.size())));
    return load(expand.getSrc(), joined);
  }
  if (auto collapse = dyn_cast<tensor::CollapseShapeOp>(op)) {
    Shape shape = sizes.shapeOf(collapse.getSrc());
    Index parted;
    for (auto [axes, digits] :
         llvm::zip_equal(collapse.getReassociationIndices(), index)) {
      auto group =
          unflatten(digits, ArrayRef(shape).slice(axes.front(), axes.size()));
      if (!group)
        return nullptr;
      parted.append(*group);
    }
    parted.resize(shape.size());
    return load(collapse.getSrc(), parted);
  }
  if (auto structured = dyn_cast<linalg::LinalgOp>(op)) {
    std::optional<Index> loops = findLoops(structured, tensor, index);
    if (!loops || structured.getNumReductionLoops() != 0)
      return nullptr;
    return instantiate(
        structured, *loops,
        structured.getBlock()->back().getOperand(tensor.getResultNumber()));
  }
  if (!OpTrait::hasElementwiseMappableTraits(op) || op->getNumResults() != 1 ||
      !llvm::all_of(op->getOperandTypes(), llvm::IsaPred<RankedTensorType>))
    return nullptr;
  return add({.kind = Node::Kind::Apply,
              .type = getElementTypeOrSelf(tensor),
              .op = op,
              .operands =
                  llvm::map_to_vector<3>(op->getOperands(), [&](Value operand) {
                    return load(operand, index);
                  })});
}

Node *Space::step(Node *load) {
  auto result = dyn_cast_if_present<OpResult>(load->value);
  if (!load->isLoad() || !result)
    return nullptr;
  if (!load->behind)
    load->behind = stepBack(result, load->index);
  return *load->behind;
}

Node *Space::peel(Node *node) {
  for (Node *next; (next = step(node)) && next->kind != Node::Kind::Apply;)
    node = next;
  return node;
}

Node *Space::open(Node *node) {
  node = peel(node);
  Node *next = step(node);
  return next ? next : node;
}

Node *Space::unwiden(Node *node) {
  while (open(node)->applies<arith::ExtFOp>())
    node = open(node)->operands[0];
  return peel(node);
}

std::optional<double> Space::numberOf(Node *node) {
  node = open(node);
  if (auto integer = dyn_cast_if_present<IntegerAttr>(node->constant))
    return integer.getValue().roundToDouble(!node->type.isInteger(1));
  if (auto real = dyn_cast_if_present<FloatAttr>(node->constant)) {
    // Upstream turns the NaN of E8M0 into infinity.
    return real.getValue().isNaN() ? NAN : real.getValueAsDouble();
  }
  if (!node->applies<arith::ExtFOp, arith::TruncFOp, arith::SIToFPOp,
                     arith::ExtSIOp>() ||
      node->op->hasAttr("roundingmode"))
    return std::nullopt;
  std::optional<double> number = numberOf(node->operands[0]);
  if (!number || node->operands[0]->type.isInteger(1) ||
      node->type.getIntOrFloatBitWidth() <= 8)
    return std::nullopt;
  return isa<FloatType>(node->type)
             ? FloatAttr::get(node->type, *number).getValueAsDouble()
             : *number;
}

Digits Space::findDependence(Node *node, int &budget) {
  if (node->dependence)
    return split(*node->dependence);
  Node *inner = peel(node);
  if (inner->isLoad() && --budget >= 0)
    inner = open(inner);
  Digits digits = flatten(inner->index);
  for (Node *operand : inner->operands)
    digits.append(findDependence(operand, budget));
  digits = split(digits);
  llvm::sort(digits);
  digits.erase(llvm::unique(digits), digits.end());
  node->dependence = digits;
  return digits;
}

Digits Space::dependenceOf(Node *node) {
  int budget = kMaxOpenedOps;
  return findDependence(node, budget);
}

bool Space::variesMore(Node *a, Node *b) {
  // Following one may split the other's digits.
  Digits ofA = dependenceOf(a), ofB = dependenceOf(b);
  return split(ofA).size() > ofB.size();
}

Digits Space::findStoredOrder(Node *node) {
  for (int step = 0; step < kMaxOpenedOps; ++step) {
    node = peel(node);
    if (node->operands.empty())
      break;
    node = *llvm::max_element(
        node->operands, [&](Node *a, Node *b) { return variesMore(b, a); });
  }
  return flatten(node->index);
}

bool Space::areSame(Node *a, Node *b) {
  int budget = kMaxOpenedOps;
  auto compare = [&](auto &self, Node *x, Node *y) -> bool {
    auto isAlike = [&] {
      return x->kind == y->kind && x->type == y->type && x->value == y->value &&
             x->constant == y->constant &&
             llvm::equal(x->index, y->index,
                         [&](const Digits &p, const Digits &q) {
                           return split(p) == split(q);
                         });
    };
    x = peel(x);
    y = peel(y);
    if (x == y || (x->kind != Node::Kind::Apply && isAlike()))
      return true;
    x = open(x);
    y = open(y);
    return --budget >= 0 && x->kind == Node::Kind::Apply && isAlike() &&
           x->op->getName() == y->op->getName() &&
           x->op->getAttrDictionary() == y->op->getAttrDictionary() &&
           (!isa<tensor::ExtractOp>(x->op) ||
            x->op->getOperand(0) == y->op->getOperand(0)) &&
           llvm::equal(x->operands, y->operands,
                       [&](Node *p, Node *q) { return self(self, p, q); });
  };
  return compare(compare, a, b);
}

std::optional<Accumulation> readAccumulation(linalg::LinalgOp op) {
  Value accumulator = op.getRegionOutputArgs().front();
  Operation *combiner = op.getBlock()->back().getOperand(0).getDefiningOp();
  if (!combiner || combiner->getNumOperands() != 2 ||
      !accumulator.hasOneUse() || *accumulator.user_begin() != combiner)
    return std::nullopt;
  return Accumulation{
      combiner,
      combiner->getOperand(combiner->getOperand(0) == accumulator ? 1 : 0)};
}

std::optional<Reduced> Space::openReduction(Node *node, ArrayRef<Digit> over) {
  node = peel(node);
  auto op = node->loadsFrom<linalg::LinalgOp>();
  if (!op || op->getNumResults() != 1 || op.getNumReductionLoops() == 0)
    return std::nullopt;
  std::optional<Index> loops = findLoops(op, op->getResult(0), node->index);
  SmallVector<unsigned> reduced;
  op.getReductionDims(reduced);
  Shape shape;
  for (unsigned loop : reduced) {
    Value operand;
    unsigned axis = 0;
    if (failed(op.mapIterationSpaceDimToOperandDim(loop, operand, axis)))
      return std::nullopt;
    shape.push_back(sizes.of(operand, axis));
  }
  std::optional<Index> index = unflatten(Digits(over), shape);
  std::optional<Accumulation> body = readAccumulation(op);
  if (!loops || !index || !body)
    return std::nullopt;
  for (auto [loop, digits] : llvm::zip_equal(reduced, *index))
    (*loops)[loop] = digits;
  Node *term = instantiate(op, *loops, body->term);
  if (!term)
    return std::nullopt;
  return Reduced{body->combiner, load(op.getDpsInits().front(), node->index),
                 term};
}

} // namespace lowp::raising
