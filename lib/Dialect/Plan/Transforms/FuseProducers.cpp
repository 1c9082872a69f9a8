//===- FuseProducers.cpp - Groups ops with the quantize after them --------===//

#include "lowp/Dialect/Plan/IR/PlanDialect.h"
#include "lowp/Dialect/Plan/IR/ProducerGroup.h"
#include "lowp/Dialect/Plan/Transforms/Passes.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"

namespace lowp::plan {
#define GEN_PASS_DEF_FUSEPRODUCERSPASS
#include "lowp/Dialect/Plan/Transforms/Passes.h.inc"
} // namespace lowp::plan

using namespace mlir;
using namespace lowp;
using namespace lowp::plan;

//===----------------------------------------------------------------------===//
// Clearing the way
//===----------------------------------------------------------------------===//

static SmallVector<int64_t> longAxes(Value tensor) {
  ArrayRef<int64_t> shape = getTensorShape(tensor.getType());
  return llvm::filter_to_vector<6>(
      llvm::seq<int64_t>(shape.size()),
      [&](int64_t axis) { return shape[axis] != 1; });
}

/// The generic's result to which `value` only adds or drops axes of size 1.
static Value findUnitReshaped(Value value) {
  Value source = value;
  while (isa_and_present<tensor::ExpandShapeOp, tensor::CollapseShapeOp>(
      source.getDefiningOp())) {
    source = source.getDefiningOp()->getOperand(0);
    if (longAxes(source).size() != longAxes(value).size())
      return {};
  }
  return source != value && source.getDefiningOp<linalg::GenericOp>() ? source
                                                                      : Value();
}

static bool onlyCopies(linalg::GenericOp op) {
  return op.getBody()->without_terminator().empty();
}

static void readPastReshapes(linalg::GenericOp op) {
  for (OpOperand *input : op.getDpsInputOperands()) {
    Value source = findUnitReshaped(input->get());
    if (!source || onlyCopies(op))
      continue;
    SmallVector<AffineMap> maps = op.getIndexingMapsArray();
    AffineMap &map = maps[input->getOperandNumber()];
    SmallVector<AffineExpr> exprs(getTensorShape(source.getType()).size(),
                                  getAffineConstantExpr(0, op.getContext()));
    for (auto [from, to] :
         llvm::zip_equal(longAxes(input->get()), longAxes(source)))
      exprs[to] = map.getResult(from);
    map = AffineMap::get(map.getNumDims(), 0, exprs, op.getContext());
    // A loop of size 1 may have had no other axis.
    if (!inversePermutation(concatAffineMaps(maps, op.getContext())))
      continue;
    op.setIndexingMapsAttr(Builder(op).getAffineMapArrayAttr(maps));
    input->set(source);
  }
}

/// Reads a size from a generic's init, so that it is no use of the result.
static void resolveGenericDim(tensor::DimOp op) {
  std::optional<int64_t> axis = op.getConstantIndex();
  Value source = op.getSource();
  if (!axis || !llvm::is_contained(longAxes(source), *axis))
    return;
  if (Value reshaped = findUnitReshaped(source)) {
    SmallVector<int64_t> axes = longAxes(source);
    axis = longAxes(reshaped)[llvm::find(axes, *axis) - axes.begin()];
    source = reshaped;
  }
  while (auto generic = source.getDefiningOp<linalg::GenericOp>())
    source = generic.getTiedOpOperand(cast<OpResult>(source))->get();
  if (source == op.getSource())
    return;
  ImplicitLocOpBuilder b(op.getLoc(), op);
  op.replaceAllUsesWith(b.createOrFold<tensor::DimOp>(source, *axis));
  op.erase();
}

/// Whether a few elementwise ops lead from a reduction to `value`.
static bool followsReduction(Value value) {
  constexpr int kMaxSteps = 4;
  for (int step = 0; step < kMaxSteps; ++step) {
    Value source = findUnitReshaped(value);
    auto generic = (source ? source : value).getDefiningOp<linalg::GenericOp>();
    if (!generic || generic.getInputs().empty() ||
        generic->hasAttr(kFusedAttrName))
      return false;
    if (generic.getNumReductionLoops() != 0)
      return true;
    value = generic.getInputs().front();
  }
  return false;
}

/// A kernel needs a given scale before it starts. So where each row's comes
/// from a reduction, the division becomes an op of the group, and the scale
/// is 1.
static void divideBeforeQuantize(QuantizeOp op) {
  QTensorType type = op.getType();
  if (!op.getScale() || op->getNumOperands() != 2 ||
      op->hasAttr(kFusedAttrName) || type.getRank() == 0 ||
      type.getScaleShape().back() != 1 || !followsReduction(op.getScale()))
    return;
  for (auto [size, block] :
       llvm::zip(type.getShape().drop_back(), type.getBlock()))
    if (size != 1 && block != 1)
      return;
  ImplicitLocOpBuilder b(op.getLoc(), op);
  Type f32 = b.getF32Type();
  AffineMap all = b.getMultiDimIdentityMap(type.getRank());
  AffineMap rows =
      all.dropResult(type.getRank() - 1)
          .insertResult(b.getAffineConstantExpr(0), type.getRank() - 1);
  Value empty = tensor::EmptyOp::create(
      b, tensor::getMixedSizes(b, b.getLoc(), op.getInput()), f32);
  auto divide = [&](OpBuilder &inner, Location loc, ValueRange x) {
    auto widen = [&](Value value) {
      return value.getType() == f32
                 ? value
                 : arith::ExtFOp::create(inner, loc, f32, value);
    };
    linalg::YieldOp::create(
        inner, loc,
        arith::DivFOp::create(inner, loc, widen(x[0]), widen(x[1]))
            .getResult());
  };
  Value quotients =
      linalg::GenericOp::create(
          b, empty.getType(), op->getOperands(), empty,
          ArrayRef({all, rows, all}),
          SmallVector(type.getRank(), utils::IteratorType::parallel), divide)
          .getResult(0);
  auto unit =
      QTensorType::get(b.getContext(), type.getShape(), type.getCodeType(),
                       SmallVector(type.getRank(), QTensorType::kWholeAxis),
                       f32, Type(), Type());
  Value one = arith::ConstantOp::create(
      b, DenseElementsAttr::get(unit.getParts()[1].type, 1.0F));
  Value codes =
      DisassembleOp::create(b, QuantizeOp::create(b, unit, quotients, one,
                                                  Value(), Value(), RuleAttr()))
          .getResult(0);
  op.replaceAllUsesWith(
      AssembleOp::create(b, type, ValueRange({codes, op.getScale()}))
          .getResult());
  op.erase();
}

static void clearTheWay(Block &body) {
  llvm::for_each(llvm::make_early_inc_range(body.getOps<QuantizeOp>()),
                 divideBeforeQuantize);
  llvm::for_each(body.getOps<linalg::GenericOp>(), readPastReshapes);
  llvm::for_each(llvm::make_early_inc_range(body.getOps<tensor::DimOp>()),
                 resolveGenericDim);
  for (Operation &op : llvm::make_early_inc_range(llvm::reverse(body))) {
    op.removeAttr(kGroupAttrName);
    if (isa<tensor::ExpandShapeOp, tensor::CollapseShapeOp>(op) &&
        op.use_empty())
      op.erase();
  }
}

//===----------------------------------------------------------------------===//
// Groups
//===----------------------------------------------------------------------===//

/// Null unless `op` computes something, and no kernel has taken it yet.
static linalg::GenericOp asFreeProducer(Operation *op) {
  auto generic = dyn_cast_if_present<linalg::GenericOp>(op);
  return generic && !onlyCopies(generic) && !op->hasAttr(kFusedAttrName) &&
                 !op->hasAttr(kGroupAttrName)
             ? generic
             : linalg::GenericOp();
}

using Refusals = SmallVector<std::pair<Operation *, StringRef>>;

/// Adds all the producers that can join, users first.
static Refusals addProducers(ProducerGroup &group) {
  Refusals refusals;
  for (Operation *op = group.getRoot(); (op = group.findProducerBefore(op));) {
    if (linalg::GenericOp producer = asFreeProducer(op)) {
      if (std::optional<StringRef> obstacle = group.add(producer))
        refusals.emplace_back(op, *obstacle);
      continue;
    }
    Operation *source = op;
    while (
        isa_and_present<tensor::CastOp, tensor::CollapseShapeOp,
                        tensor::ExpandShapeOp, tensor::ExtractSliceOp>(source))
      source = source->getOperand(0).getDefiningOp();
    if (asFreeProducer(source) &&
        !llvm::is_contained(llvm::make_first_range(refusals), source))
      refusals.emplace_back(source,
                            "a reshape, a slice or a cast lies between them");
  }
  return refusals;
}

static void markGroup(const ProducerGroup &group, int64_t number) {
  Operation *root = group.getRoot();
  IntegerAttr name = Builder(root).getI64IntegerAttr(number);
  root->setAttr(kGroupAttrName, name);
  for (linalg::GenericOp member : group.getMembers()) {
    member->setAttr(kGroupAttrName, name);
    if (member != root)
      member->moveBefore(root);
  }
}

static void explainRefusals(const Refusals &refusals, StringRef root) {
  for (auto [op, obstacle] : refusals)
    emitRemark(op->getLoc()) << "this op is not fused into the " << root
                             << " after it: " << obstacle;
}

static void formGroups(Block &body) {
  int64_t groups = 0;
  for (QuantizeOp op : body.getOps<QuantizeOp>()) {
    if (op->hasAttr(kFusedAttrName))
      continue;
    ProducerGroup group(op);
    explainRefusals(addProducers(group), "quantize");
    if (!group.getMembers().empty())
      markGroup(group, groups++);
  }
  // Without a quantize, only a reduction is left to gain from a group.
  auto generics = llvm::to_vector(body.getOps<linalg::GenericOp>());
  for (linalg::GenericOp op : llvm::reverse(generics)) {
    if (!asFreeProducer(op) || op.getNumResults() != 1 ||
        op.getNumReductionLoops() != 0 ||
        !isa<RankedTensorType>(op.getResult(0).getType()))
      continue;
    ProducerGroup group(op);
    if (group.add(op))
      continue;
    Refusals refusals = addProducers(group);
    if (llvm::any_of(group.getMembers(), [](linalg::GenericOp member) {
          return member.getNumReductionLoops() != 0;
        })) {
      explainRefusals(refusals, "elementwise op");
      markGroup(group, groups++);
    }
  }
}

namespace {
struct FuseProducers : plan::impl::FuseProducersPassBase<FuseProducers> {
  void runOnOperation() override {
    for (auto function : getOperation().getOps<func::FuncOp>())
      if (function.getBody().hasOneBlock()) {
        clearTheWay(function.front());
        formGroups(function.front());
      }
  }
};
} // namespace
