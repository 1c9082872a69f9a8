//===- Legalize.cpp - Upstream's ops, as the ones that have kernels -------===//

#include "Legalize.h"

#include "mlir/Dialect/Affine/IR/AffineOps.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlow.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/DialectResourceBlobManager.h"
#include "mlir/IR/Matchers.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;

namespace lowp::raising {

static LogicalResult readResource(arith::ConstantOp op) {
  auto resource = dyn_cast<DenseResourceElementsAttr>(op.getValue());
  if (!resource)
    return success();
  ShapedType type = resource.getType();
  ArrayRef<char> bytes = resource.getData();
  Type element = type.getElementType();
  if (!element.isIntOrFloat())
    return success();
  int64_t needed = type.getNumElements() *
                   llvm::divideCeilSigned(type.getElementTypeBitWidth(), 8);
  if (std::ssize(bytes) != needed)
    return emitError(op.getLoc())
           << "the resource '" << resource.getRawHandle().getKey() << "' has "
           << bytes.size() << " bytes, but a " << type << " needs " << needed
           << "; export the model again, without eliding its constants";
  op.setValueAttr(
      element.isInteger(1)
          ? DenseElementsAttr::get(
                type, llvm::map_to_vector(bytes, [](char c) { return c != 0; }))
          : DenseElementsAttr::getFromRawBuffer(type, bytes));
  return success();
}

/// The scale goes on in f32, so that only the result can leave a 16-bit range.
static void expandScalingCast(Builder &b, Operation *op) {
  Type result = getElementTypeOrSelf(op->getResult(0));
  auto compute = [&](Builder &inner, ValueRange operands) -> Value {
    Type wide = result.isF64() || operands[0].getType().isF64()
                    ? inner.getF64Type()
                    : inner.getF32Type();
    Value power =
        convertFloat(inner, operands[1], inner.getType<Float8E8M0FNUType>());
    Value x = convertFloat(inner, operands[0], wide),
          scale = convertFloat(inner, power, wide);
    auto truncate = dyn_cast<arith::ScalingTruncFOp>(op);
    if (!truncate)
      return convertFloat(inner, arith::MulFOp::create(inner, x, scale),
                          result);
    Value codes =
        convertFloat(inner, arith::DivFOp::create(inner, x, scale), result);
    if (auto last = codes.getDefiningOp<arith::TruncFOp>();
        last &&
        truncate.getRoundingmode() != arith::RoundingMode::to_nearest_even)
      last.setRoundingmodeAttr(truncate.getRoundingmodeAttr());
    return codes;
  };
  Type type = op->getResult(0).getType();
  if (isa<RankedTensorType, FloatType>(type))
    replaceValue(b, op->getResult(0),
                 isa<FloatType>(type)
                     ? compute(b, op->getOperands())
                     : mapElements(b, op->getOperands(), result, compute));
}

/// Front ends change the sign of an integer tensor's type with this op.
static void expandSignCast(Builder &b, UnrealizedConversionCastOp op) {
  if (op->getNumOperands() != 1 || op->getNumResults() != 1)
    return;
  Value from = op->getOperand(0), to = op->getResult(0);
  if (isa<IntegerType>(getElementTypeOrSelf(from)) &&
      isa<IntegerType>(getElementTypeOrSelf(to)) &&
      tensor::BitcastOp::areCastCompatible(from.getType(), to.getType()))
    to.replaceAllUsesWith(tensor::BitcastOp::create(b, to.getType(), from));
}

/// Gives each result of a reduction an op of its own, if it needs no other.
static void splitReduction(Builder &b, linalg::GenericOp op) {
  if (op.getNumReductionLoops() == 0 || op.getNumResults() < 2 ||
      !isMemoryEffectFree(op))
    return;
  for (OpResult result : op.getResults()) {
    unsigned own = result.getResultNumber(), first = op.getNumDpsInputs();
    if (result.use_empty())
      continue;
    SmallVector<AffineMap> maps = op.getIndexingMapsArray();
    maps[first] = maps[first + own];
    maps.truncate(first + 1);
    bool needsOthers =
        !inversePermutation(concatAffineMaps(maps, op.getContext()));
    auto single = linalg::GenericOp::create(
        b, result.getType(), op.getInputs(), op.getOutputs()[own], maps,
        op.getIteratorTypesArray(),
        [&](OpBuilder &builder, Location loc, ValueRange elements) {
          Builder inner(loc, builder);
          IRMapping copies;
          copies.map(op.getRegionInputArgs(), elements.drop_back());
          copies.map(op.getRegionOutputArgs()[own], elements.back());
          linalg::YieldOp::create(
              inner, copySlice(inner, op.getBody()->back().getOperand(own),
                               copies, [&](Operation *from) {
                                 return from->getParentOp() == op;
                               }));
        });
    single.walk([&](Operation *inner) {
      needsOthers |= llvm::any_of(inner->getOperands(), [&](Value operand) {
        return operand.getParentBlock() == op.getBody();
      });
    });
    if (needsOthers)
      single.erase();
    else
      result.replaceAllUsesWith(single.getResult(0));
  }
}

/// On i1, "all" is the minimum and "any" the maximum.
static void expandLogicalReduction(linalg::LinalgOp op) {
  if (op.getNumReductionLoops() == 0 || op->getNumResults() != 1)
    return;
  Operation *combiner = op.getBlock()->back().getOperand(0).getDefiningOp();
  if (!isa_and_present<arith::AndIOp, arith::OrIOp>(combiner) ||
      combiner->getBlock() != op.getBlock() ||
      !combiner->getResult(0).getType().isInteger(1))
    return;
  Builder b(combiner->getLoc(), combiner);
  ValueRange operands = combiner->getOperands();
  combiner->replaceAllUsesWith(
      isa<arith::AndIOp>(combiner)
          ? arith::MinUIOp::create(b, operands).getOperation()
          : arith::MaxUIOp::create(b, operands));
  combiner->erase();
}

static void expandReshapes(func::FuncOp function) {
  SmallVector<tensor::ReshapeOp> reshapes =
      collect<tensor::ReshapeOp>(function);
  if (reshapes.empty())
    return;
  Sizes sizes(function);
  for (tensor::ReshapeOp op : reshapes) {
    auto type = dyn_cast<RankedTensorType>(op.getType());
    if (!type || !op.getSource().getType().hasRank())
      continue;
    Builder b(op.getLoc(), op);
    Shape shape = sizes.shapeOf(op);
    if (DenseIntElementsAttr listed;
        matchPattern(op.getShape(), m_Constant(&listed)))
      for (auto [size, known] : llvm::zip(shape, listed))
        size = known.getSExtValue();
    else if (!type.hasStaticShape() &&
             !op.getShape().getDefiningOp<tensor::FromElementsOp>())
      continue;
    replaceValue(b, op,
                 sizes.buildReshape(b, op.getSource(),
                                    sizes.shapeOf(op.getSource()), shape));
  }
}

LogicalResult expandUpstreamOps(func::FuncOp function) {
  for (arith::ConstantOp op : collect<arith::ConstantOp>(function))
    if (failed(readResource(op)))
      return failure();
  expandAffineOps(function);
  expandReshapes(function);
  for (Operation *op : collect<Operation *>(function)) {
    Builder b(op->getLoc(), op);
    if (op->use_empty())
      continue;
    TypeSwitch<Operation *>(op)
        .Case<arith::ScalingExtFOp, arith::ScalingTruncFOp>(
            [&](auto) { expandScalingCast(b, op); })
        .Case([&](UnrealizedConversionCastOp cast) { expandSignCast(b, cast); })
        .Case([&](linalg::GenericOp generic) { splitReduction(b, generic); })
        .Case([&](linalg::SoftmaxOp softmax) {
          if (!isa<FloatType>(getElementTypeOrSelf(softmax.getInput())) ||
              getElementTypeOrSelf(softmax.getInput()) !=
                  getElementTypeOrSelf(op->getResult(0)))
            return;
          if (auto parts = softmax.decomposeOperation(b); succeeded(parts))
            replaceValue(b, op->getResult(0), parts->front());
        })
        .Default(expandPlacement);
  }
  llvm::for_each(collect<linalg::LinalgOp>(function), expandLogicalReduction);
  sinkDeviceScalars(function);
  // Upstream's ops give their sizes with `affine.apply`.
  expandAffineOps(function);
  return success();
}

namespace {
struct Legalize : PassWrapper<Legalize, OperationPass<ModuleOp>> {
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(Legalize)

  StringRef getArgument() const override { return "lowp-legalize"; }
  StringRef getDescription() const override {
    return "Rewrites upstream ops that have no kernel as ones that do";
  }
  void getDependentDialects(DialectRegistry &registry) const override {
    registry.insert<LowpDialect, affine::AffineDialect, cf::ControlFlowDialect,
                    linalg::LinalgDialect, math::MathDialect>();
  }

  void runOnOperation() override {
    for (auto function : getOperation().getOps<func::FuncOp>()) {
      // The reference still reports on what was unused from the start.
      DenseSet<Operation *> unused;
      function.walk([&](Operation *op) {
        if (isOpTriviallyDead(op))
          unused.insert(op);
      });
      if (failed(expandUpstreamOps(function)))
        return signalPassFailure();
      raiseContractions(function, /*onlyExact=*/true);
      llvm::for_each(collect<linalg::LinalgOp>(function),
                     gatherOddlyMappedInputs);
      eraseUnusedOps(function, unused);
    }
  }
};
} // namespace

} // namespace lowp::raising

std::unique_ptr<Pass> lowp::createLegalizePass() {
  return std::make_unique<raising::Legalize>();
}
