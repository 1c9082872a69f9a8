//===- Fuse.cpp - Moves elementwise ops into the matmul before them -------===//

#include "FuseResults.h"

#include "lowp/Dialect/Plan/Transforms/Passes.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Linalg/Transforms/Transforms.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/Dialect/Utils/StructuredOpsUtils.h"
#include "mlir/IR/IRMapping.h"
#include "mlir/Transforms/GreedyPatternRewriteDriver.h"
#include "mlir/Transforms/RegionUtils.h"

namespace lowp::plan {
#define GEN_PASS_DEF_FUSEPASS
#include "lowp/Dialect/Plan/Transforms/Passes.h.inc"
} // namespace lowp::plan

using namespace mlir;
using namespace lowp;
using namespace lowp::plan;

//===----------------------------------------------------------------------===//
// Clearing the way
//===----------------------------------------------------------------------===//

static LogicalResult splatToFill(tensor::SplatOp op,
                                 PatternRewriter &rewriter) {
  Value empty = tensor::EmptyOp::create(rewriter, op.getLoc(), op.getType(),
                                        op.getDynamicSizes());
  rewriter.replaceOpWithNewOp<linalg::FillOp>(op, op.getInput(), empty);
  return success();
}

/// Reads a size from the matmul's operand, so that it is no use of the result.
static LogicalResult resolveMatmulDim(tensor::DimOp op,
                                      PatternRewriter &rewriter) {
  auto matmul = op.getSource().getDefiningOp<MatmulOp>();
  std::optional<int64_t> axis = op.getConstantIndex();
  if (!matmul || !axis)
    return rewriter.notifyMatchFailure(op, "not a known axis of a matmul");
  using Role = std::tuple<ArrayRef<int64_t>, Value, ArrayRef<int64_t>>;
  auto [rows, rowAxes] = matmul.getRowSource();
  for (auto [outAxes, source, sourceAxes] :
       {Role(matmul.getOutBatch(), matmul.getX(), matmul.getXBatch()),
        Role(matmul.getOutM(), rows, rowAxes),
        Role(matmul.getOutN(), matmul.getW(), matmul.getWN())})
    for (auto [outAxis, sourceAxis] :
         llvm::zip_equal(outAxes, sourceAxes.take_back(outAxes.size()))) {
      if (outAxis != *axis)
        continue;
      if (isa<QTensorType>(source.getType()))
        rewriter.replaceOpWithNewOp<DimOp>(op, source, sourceAxis);
      else
        rewriter.replaceOpWithNewOp<tensor::DimOp>(op, source, sourceAxis);
      return success();
    }
  return rewriter.notifyMatchFailure(op, "the axis is out of range");
}

/// Whether `value` is a matmul's, or joins those of matmuls with no other use.
static bool isProduct(Value value) {
  auto concat = value.getDefiningOp<tensor::ConcatOp>();
  if (!concat)
    return value.getDefiningOp<MatmulOp>();
  return llvm::all_of(concat.getInputs(), [](Value input) {
    return input.hasOneUse() && isProduct(input);
  });
}

/// The same for an axis that a concat does not join.
static LogicalResult resolveConcatDim(tensor::DimOp op,
                                      PatternRewriter &rewriter) {
  auto concat = op.getSource().getDefiningOp<tensor::ConcatOp>();
  std::optional<int64_t> axis = op.getConstantIndex();
  if (!concat || !axis || std::cmp_equal(*axis, concat.getDim()) ||
      !isProduct(concat))
    return rewriter.notifyMatchFailure(op, "not a shared axis of matmuls");
  rewriter.replaceOpWithNewOp<tensor::DimOp>(op, concat.getInputs().front(),
                                             op.getIndex());
  return success();
}

/// Linalg casts a dynamic operand where another operand fixes its size.
static LogicalResult absorbCast(tensor::CastOp op, PatternRewriter &rewriter) {
  auto matmul = op.getSource().getDefiningOp<MatmulOp>();
  if (!matmul || !matmul->hasOneUse() || !tensor::canFoldIntoProducerOp(op))
    return rewriter.notifyMatchFailure(op, "does not refine a matmul's type");
  rewriter.modifyOpInPlace(matmul, [&] {
    matmul.getResult().setType(cast<RankedTensorType>(op.getType()));
  });
  rewriter.replaceOp(op, matmul.getResult());
  return success();
}

/// A kernel has room for only so many parameters, and joining takes time in the
/// square of its ops.
static bool isTooLargeToJoin(Operation *producer, Operation *consumer) {
  constexpr size_t kMostOperands = 32, kMostOps = 128;
  size_t ops = 0;
  llvm::SmallDenseSet<Value> operands;
  for (Operation *op : {producer, consumer}) {
    operands.insert_range(op->getOperands());
    op->walk([&](Operation *) { ++ops; });
  }
  return operands.size() > kMostOperands || ops > kMostOps;
}

/// Work is never done twice, but a broadcast or a fill does none.
static bool isWorthJoining(OpOperand *operand) {
  Operation *producer = operand->get().getDefiningOp();
  auto generic = dyn_cast_if_present<linalg::GenericOp>(producer);
  if (!generic)
    return producer != nullptr;
  // A gather would keep its user out of an epilogue or a group, and one that
  // asserts would run again on its own.
  if (!generic.getBody()->getOps<tensor::ExtractOp>().empty() ||
      !isMemoryEffectFree(generic))
    return false;
  if (generic.getBody()->without_terminator().empty())
    return generic->hasOneUse() ||
           llvm::none_of(generic.getInputs(), isProduct);
  return generic->hasOneUse() &&
         !isTooLargeToJoin(generic, operand->getOwner());
}

//===----------------------------------------------------------------------===//
// Epilogues
//===----------------------------------------------------------------------===//

static SetVector<Value> capturedBy(linalg::GenericOp op) {
  SetVector<Value> captured;
  getUsedValuesDefinedAbove(op.getRegion(), captured);
  return captured;
}

/// The axis of `operand` that runs along the one on which `product` is joined.
static std::optional<unsigned>
findJoinedAxis(linalg::GenericOp op, OpOperand &product, OpOperand &operand) {
  uint64_t axis = product.get().getDefiningOp<tensor::ConcatOp>().getDim();
  return op.getMatchingIndexingMap(&operand).getResultPosition(
      op.getMatchingIndexingMap(&product).getResult(axis));
}

/// Whether each operand can be cut where the inputs of `product` meet.
/// `tensor.extract_slice` takes no offset at the end of an axis, so none is
/// empty.
static bool isCutStatically(linalg::GenericOp op, OpOperand &product) {
  auto concat = product.get().getDefiningOp<tensor::ConcatOp>();
  auto isStatic = [](Value value, std::optional<unsigned> axis) {
    ArrayRef<int64_t> shape = getTensorShape(value.getType());
    return !llvm::is_contained(shape, 0) &&
           (!axis || ShapedType::isStatic(shape[*axis]));
  };
  return llvm::all_of(
             concat.getInputs(),
             [&](Value input) { return isStatic(input, concat.getDim()); }) &&
         llvm::all_of(op->getOpOperands(), [&](OpOperand &operand) {
           return op.getMatchingIndexingMap(&operand).isProjectedPermutation(
                      /*allowZeroInResults=*/true) &&
                  isStatic(operand.get(), findJoinedAxis(op, product, operand));
         });
}

/// Why `op` cannot join the epilogue of the matmul that gives `product`.
static std::optional<StringRef> obstacleToFusion(linalg::GenericOp op,
                                                 OpOperand &product) {
  if (op.getNumReductionLoops() != 0)
    return "it is not elementwise, nor an f32 arith.maximumf of magnitudes "
           "that starts from a constant of at most 0";
  if (!product.get().hasOneUse())
    return "the einsum's value has another use, so it must be stored";
  if (op.getNumResults() != 1)
    return "it has several results";
  if (!op.getIndexingMapMatchingResult(op->getResult(0)).isPermutation() ||
      !llvm::all_of(op.getIndexingMapsArray(), isElementwiseMap))
    return "it is not elementwise";
  if (!op.getMatchingIndexingMap(&product).isPermutation())
    return "it does not read each element of the einsum once";
  if (!isScaleType(getElementTypeOrSelf(op->getResult(0))))
    return "its result is not f16, bf16 or f32";
  for (Operation &inner : op.getBody()->without_terminator())
    if (!isScalarArithmetic(&inner))
      return "it holds an op other than scalar arith and math";
  if (!llvm::all_of(op->getOperandTypes(), llvm::IsaPred<RankedTensorType>) ||
      !llvm::all_of(capturedBy(op), [](Value value) {
        return value.getDefiningOp<arith::ConstantOp>();
      }))
    return "it uses a scalar that is not a constant";
  if (auto matmul = product.get().getDefiningOp<MatmulOp>();
      matmul && isTooLargeToJoin(matmul, op))
    return "the epilogue would have more than 32 operands or 128 ops";
  if (product.get().getDefiningOp<tensor::ConcatOp>() &&
      !isCutStatically(op, product))
    return "the einsum runs once for each input of a concat, and an input is "
           "empty or a size along that axis is dynamic";
  return std::nullopt;
}

static void appendToEpilogue(linalg::GenericOp op, OpOperand &product,
                             PatternRewriter &rewriter) {
  auto matmul = product.get().getDefiningOp<MatmulOp>();
  // The op may transpose, so its result has coordinates of its own.
  AffineMap toLoops =
      inversePermutation(op.getIndexingMapMatchingResult(op->getResult(0)));
  AffineMap toProduct = op.getMatchingIndexingMap(&product).compose(toLoops);
  auto moved = [&](ArrayRef<int64_t> axes) {
    return llvm::map_to_vector(axes, [&](int64_t axis) -> int64_t {
      return toProduct.getDimPosition(axis);
    });
  };
  SmallVector<AffineMap> maps;
  for (AffineMap map : matmul.getEpilogueMapsArray())
    maps.push_back(map.compose(toProduct));

  Block &body = matmul.getEpilogue().front();
  auto yield = cast<YieldOp>(body.getTerminator());
  IRMapping mapping;
  rewriter.startOpModification(matmul);
  for (OpOperand &operand : op->getOpOperands()) {
    BlockArgument element = op.getMatchingBlockArgument(&operand);
    if (&operand == &product) {
      mapping.map(element, yield.getValue());
    } else if (!element.use_empty()) {
      matmul.getEpilogueInputsMutable().append(operand.get());
      maps.push_back(op.getMatchingIndexingMap(&operand).compose(toLoops));
      mapping.map(element,
                  body.addArgument(element.getType(), element.getLoc()));
    }
  }
  rewriter.setInsertionPoint(yield);
  for (Value constant : capturedBy(op))
    rewriter.clone(*constant.getDefiningOp(), mapping);
  for (Operation &inner : op.getBody()->without_terminator())
    rewriter.clone(inner, mapping);
  rewriter.replaceOpWithNewOp<YieldOp>(
      yield, mapping.lookup(op.getBody()->getTerminator()->getOperand(0)));

  matmul.setEpilogueMapsAttr(rewriter.getAffineMapArrayAttr(maps));
  matmul.setOutBatch(moved(matmul.getOutBatch()));
  matmul.setOutM(moved(matmul.getOutM()));
  matmul.setOutN(moved(matmul.getOutN()));
  matmul.getResult().setType(
      cast<RankedTensorType>(op->getResult(0).getType()));
  rewriter.finalizeOpModification(matmul);
  rewriter.moveOpBefore(matmul, op);
  rewriter.replaceOp(op, matmul.getResult());
}

/// Applies `op` to each input of the concat that gives `product`, and to the
/// matching slices of its other operands.
static void splitOverConcat(linalg::GenericOp op, OpOperand &product,
                            PatternRewriter &rewriter) {
  auto concat = product.get().getDefiningOp<tensor::ConcatOp>();
  Location loc = op.getLoc();
  SmallVector<Value> pieces;
  int64_t start = 0;
  for (Value input : concat.getInputs()) {
    int64_t size = getTensorShape(input.getType())[concat.getDim()];
    auto cut = [&](OpOperand &operand) -> Value {
      std::optional<unsigned> axis = findJoinedAxis(op, product, operand);
      if (!axis || &operand == &product)
        return axis ? input : operand.get();
      auto sizes = tensor::getMixedSizes(rewriter, loc, operand.get());
      SmallVector<OpFoldResult> offsets(sizes.size(), rewriter.getIndexAttr(0));
      SmallVector<OpFoldResult> steps(sizes.size(), rewriter.getIndexAttr(1));
      offsets[*axis] = rewriter.getIndexAttr(start);
      sizes[*axis] = rewriter.getIndexAttr(size);
      return tensor::ExtractSliceOp::create(rewriter, loc, operand.get(),
                                            offsets, sizes, steps);
    };
    SmallVector<Value> operands = llvm::map_to_vector(op->getOpOperands(), cut);
    pieces.push_back(
        clone(rewriter, op.getOperation(), operands.back().getType(), operands)
            ->getResult(0));
    start += size;
  }
  rewriter.replaceOpWithNewOp<tensor::ConcatOp>(
      op, op->getResult(0).getType(),
      *findJoinedAxis(op, product, *op.getDpsInitOperand(0)), pieces);
  rewriter.eraseOp(concat);
}

static LogicalResult fuseIntoMatmul(linalg::GenericOp op,
                                    PatternRewriter &rewriter) {
  for (OpOperand &operand : op->getOpOperands()) {
    if (!isProduct(operand.get()) ||
        operand.get().getParentBlock() != op->getBlock() ||
        !op.payloadUsesValueFromOperand(&operand) ||
        obstacleToFusion(op, operand))
      continue;
    if (operand.get().getDefiningOp<MatmulOp>())
      appendToEpilogue(op, operand, rewriter);
    else
      splitOverConcat(op, operand, rewriter);
    return success();
  }
  return rewriter.notifyMatchFailure(op, "consumes no matmul that can take it");
}

static void explainUnfused(linalg::GenericOp op) {
  // A transpose or broadcast that another op reads gets no kernel.
  if (op.getBody()->without_terminator().empty() &&
      llvm::none_of(op->getUsers(), [](Operation *user) {
        return user->hasTrait<OpTrait::ReturnLike>();
      }))
    return;
  for (OpOperand &operand : op->getOpOperands())
    if (isProduct(operand.get()))
      if (std::optional<StringRef> obstacle = obstacleToFusion(op, operand)) {
        emitRemark(op.getLoc())
            << "this op is not fused into the einsum before it: " << *obstacle;
        return;
      }
}

/// Far more than joining needs. It ends any cycle among upstream's patterns.
static constexpr int64_t kMaxRewritesPerOp = 64;

static RewritePatternSet joiningPatterns(MLIRContext *context) {
  RewritePatternSet patterns(context);
  patterns.add(splatToFill)
      .add(resolveMatmulDim)
      .add(resolveConcatDim)
      .add(absorbCast);
  linalg::populateElementwiseToLinalgConversionPatterns(patterns);
  linalg::populateLinalgNamedOpsGeneralizationPatterns(patterns);
  linalg::populateElementwiseOpsFusionPatterns(patterns, isWorthJoining);
  tensor::DimOp::getCanonicalizationPatterns(patterns, context);
  // Not tensor.empty's: they make a constant size static behind a cast, which
  // linalg's patterns replace with a new tensor.empty, without end.
  tensor::CastOp::getCanonicalizationPatterns(patterns, context);
  return patterns;
}

namespace {
struct Fuse : plan::impl::FusePassBase<Fuse> {
  void runOnOperation() override {
    // Chains are joined first, or a broadcast would become an epilogue's input.
    // Stopping short of a fixed point costs a kernel, and the IR stays right.
    int64_t ops = 0;
    getOperation().walk([&](Operation *) { ++ops; });
    (void)applyPatternsGreedily(
        getOperation(), joiningPatterns(&getContext()),
        GreedyRewriteConfig().setMaxNumRewrites(kMaxRewritesPerOp * ops));
    RewritePatternSet patterns(&getContext());
    patterns.add(fuseIntoMatmul).add(resolveMatmulDim).add(resolveConcatDim);
    populateHalvingPatterns(patterns);
    (void)applyPatternsGreedily(getOperation(), std::move(patterns));
    // Each erases only earlier matmuls.
    SmallVector<MatmulOp> matmuls;
    getOperation().walk([&](MatmulOp op) { matmuls.push_back(op); });
    for (MatmulOp op : matmuls)
      fuseAround(op);
    SmallVector<AttentionOp> attentions;
    getOperation().walk([&](AttentionOp op) { attentions.push_back(op); });
    for (AttentionOp op : attentions)
      fuseAround(op);
    getOperation().walk(explainUnfused);
  }
};
} // namespace
