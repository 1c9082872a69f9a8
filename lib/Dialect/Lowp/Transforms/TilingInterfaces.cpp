//===- TilingInterfaces.cpp - A tile of an einsum is a smaller einsum -----===//
//
// Summed labels are no loops: an einsum rounds once, and a sum in tiles would
// round after each.
//
//===----------------------------------------------------------------------===//

#include "lowp/Dialect/Lowp/Transforms/Interfaces.h"

#include "lowp/Dialect/Lowp/IR/ShapeOps.h"
#include "mlir/Dialect/Affine/IR/AffineOps.h"
#include "mlir/Dialect/Arith/Utils/Utils.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/Interfaces/TilingInterface.h"

using namespace mlir;
using namespace lowp;

static bool isKnownMultiple(OpFoldResult offset, int64_t block) {
  if (std::optional<int64_t> constant = getConstantIntValue(offset))
    return *constant % block == 0;
  auto value = cast<Value>(offset);
  if (auto apply = value.getDefiningOp<affine::AffineApplyOp>())
    return apply.getAffineMap().getResult(0).isMultipleOf(block);
  auto loop =
      dyn_cast<LoopLikeOpInterface>(value.getParentBlock()->getParentOp());
  if (!loop)
    return false;
  auto counters = loop.getLoopInductionVars();
  auto starts = loop.getLoopLowerBounds(), steps = loop.getLoopSteps();
  if (counters && starts && steps)
    for (auto [counter, start, step] :
         llvm::zip_equal(*counters, *starts, *steps))
      if (counter == value)
        return isKnownMultiple(start, block) && isKnownMultiple(step, block);
  return false;
}

static Value sliceTensor(ImplicitLocOpBuilder &b, Value tensor,
                         ArrayRef<OpFoldResult> offsets,
                         ArrayRef<OpFoldResult> sizes) {
  return tensor::ExtractSliceOp::create(
      b, tensor, offsets, sizes,
      SmallVector<OpFoldResult>(sizes.size(), b.getIndexAttr(1)));
}

/// The scales of a tile, repeated for each element along axes whose `tileBlock`
/// is finer than their `block`.
static Value gatherScales(ImplicitLocOpBuilder &b, Value part,
                          ArrayRef<int64_t> block, ArrayRef<int64_t> tileBlock,
                          ArrayRef<OpFoldResult> offsets,
                          ArrayRef<OpFoldResult> sizes) {
  AffineExpr s0 = b.getAffineSymbolExpr(0), s1 = b.getAffineSymbolExpr(1);
  SmallVector<OpFoldResult> shape;
  for (auto [own, size] : llvm::zip_equal(tileBlock, sizes))
    shape.push_back(own == QTensorType::kWholeAxis
                        ? b.getIndexAttr(1)
                        : affine::makeComposedFoldedAffineApply(
                              b, b.getLoc(), s0.ceilDiv(own), {size}));
  Value empty = tensor::EmptyOp::create(b, shape, getElementTypeOrSelf(part));
  auto body = [&](OpBuilder &inner, Location loc, ValueRange) {
    SmallVector<Value> at;
    for (auto [axis, own, whole, offset] :
         llvm::enumerate(tileBlock, block, offsets)) {
      OpFoldResult index =
          linalg::IndexOp::create(inner, loc, axis).getResult();
      if (own != QTensorType::kWholeAxis)
        index = affine::makeComposedFoldedAffineApply(
            inner, loc, (s0 * own + s1).floorDiv(whole), {index, offset});
      at.push_back(getValueOrCreateConstantIndexOp(inner, loc, index));
    }
    linalg::YieldOp::create(
        inner, loc,
        tensor::ExtractOp::create(inner, loc, part, at).getResult());
  };
  return linalg::GenericOp::create(
             b, empty.getType(), ValueRange(), empty,
             b.getMultiDimIdentityMap(shape.size()),
             SmallVector(shape.size(), utils::IteratorType::parallel), body)
      .getResult(0);
}

/// A tile that may start inside a block gets a scale for each element along
/// that axis.
static Value sliceQuantized(ImplicitLocOpBuilder &b, Value qtensor,
                            ArrayRef<OpFoldResult> offsets,
                            ArrayRef<OpFoldResult> sizes) {
  auto type = cast<QTensorType>(qtensor.getType());
  SmallVector<int64_t> block(type.getBlock());
  for (auto [size, offset] : llvm::zip_equal(block, offsets))
    if (size > 1 && !isKnownMultiple(offset, size))
      size = 1;
  if (block == type.getBlock())
    return SliceOp::create(b, qtensor, offsets, sizes);

  SmallVector<Value> parts = DisassembleOp::create(b, qtensor).getParts();
  for (auto [part, value] : llvm::zip_equal(type.getParts(), parts)) {
    auto along = [&](ArrayRef<OpFoldResult> all) {
      return llvm::map_to_vector(type.getGlobalAxes(),
                                 [&](int64_t axis) { return all[axis]; });
    };
    if (part.role == PartRole::Codes)
      value = sliceTensor(b, value, offsets, sizes);
    else if (part.role == PartRole::Global)
      value = sliceTensor(b, value, along(offsets), along(sizes));
    else
      value = gatherScales(b, value, type.getBlock(), block, offsets, sizes);
  }
  auto tile = QTensorType::get(
      b.getContext(), getTensorShape(parts.front().getType()),
      type.getCodeType(), block, type.getScaleType(), type.getZeroType(),
      type.getOffsetType(), type.getGlobalType(), type.getGlobalAxes());
  for (auto [value, expected] : llvm::zip_equal(parts, tile.getPartTypes()))
    value = b.createOrFold<tensor::CastOp>(expected, value);
  return AssembleOp::create(b, tile, parts);
}

namespace {
// An external model replaces a default by hiding it.
// NOLINTBEGIN(bugprone-derived-method-shadowing-base-method)
struct TileableEinsum
    : TilingInterface::ExternalModel<TileableEinsum, EinsumOp> {
  SmallVector<utils::IteratorType> getLoopIteratorTypes(Operation *op) const {
    return SmallVector(cast<EinsumOp>(op).getType().getRank(),
                       utils::IteratorType::parallel);
  }

  SmallVector<Range> getIterationDomain(Operation *op,
                                        OpBuilder &builder) const {
    OpBuilder::InsertionGuard guard(builder);
    builder.setInsertionPoint(op);
    ReifiedRankedShapedTypeDims shapes;
    std::ignore = reifyResultShapes(builder, op, shapes);
    return llvm::map_to_vector(shapes.front(), [&](OpFoldResult size) {
      return Range{builder.getIndexAttr(0), size, builder.getIndexAttr(1)};
    });
  }

  FailureOr<TilingResult>
  getTiledImplementation(Operation *op, OpBuilder &builder,
                         ArrayRef<OpFoldResult> offsets,
                         ArrayRef<OpFoldResult> sizes) const {
    auto einsum = cast<EinsumOp>(op);
    Equation equation = einsum.getParsedEquation();
    ImplicitLocOpBuilder b(op->getLoc(), builder);
    SmallVector<Value> operands;
    SmallVector<Operation *> slices;
    for (auto [index, input] : llvm::enumerate(einsum.getInputs())) {
      SmallVector<OpFoldResult> starts, lengths;
      for (auto [axis, label] :
           llvm::enumerate(equation.getOperandLabels(index))) {
        size_t loop = equation.getOutputLabels().find(label);
        bool isTiled =
            loop != StringRef::npos && !equation.isBroadcast(index, axis);
        starts.push_back(isTiled ? offsets[loop] : b.getIndexAttr(0));
        lengths.push_back(isTiled ? sizes[loop]
                                  : buildSize(b, b.getLoc(), input,
                                              static_cast<int64_t>(axis)));
      }
      bool isPlain = isa<TensorType>(input.getType());
      operands.push_back(
          (isPlain ? sliceTensor : sliceQuantized)(b, input, starts, lengths));
      if (isPlain)
        slices.push_back(operands.back().getDefiningOp());
    }
    Operation *tile =
        clone(b, op, einsum.getType().clone(decomposeMixedValues(sizes).first),
              operands);
    return TilingResult{{tile}, {tile->getResult(0)}, slices};
  }

  LogicalResult getResultTilePosition(
      Operation *, OpBuilder &, unsigned, ArrayRef<OpFoldResult> offsets,
      ArrayRef<OpFoldResult> sizes, SmallVector<OpFoldResult> &resultOffsets,
      SmallVector<OpFoldResult> &resultSizes) const {
    resultOffsets.assign(offsets);
    resultSizes.assign(sizes);
    return success();
  }

  LogicalResult getIterationDomainTileFromResultTile(
      Operation *, OpBuilder &, unsigned, ArrayRef<OpFoldResult> offsets,
      ArrayRef<OpFoldResult> sizes, SmallVectorImpl<OpFoldResult> &loopOffsets,
      SmallVectorImpl<OpFoldResult> &loopSizes) const {
    loopOffsets.assign(offsets.begin(), offsets.end());
    loopSizes.assign(sizes.begin(), sizes.end());
    return success();
  }

  FailureOr<TilingResult>
  generateResultTileValue(Operation *op, OpBuilder &builder, unsigned,
                          ArrayRef<OpFoldResult> offsets,
                          ArrayRef<OpFoldResult> sizes) const {
    return getTiledImplementation(op, builder, offsets, sizes);
  }
};
// NOLINTEND(bugprone-derived-method-shadowing-base-method)
} // namespace

void lowp::registerTilingInterfaces(DialectRegistry &registry) {
  registry.addExtension(+[](MLIRContext *context, LowpDialect *) {
    EinsumOp::attachInterface<TileableEinsum>(*context);
  });
  // Whatever tiles has loops to put the tiles in.
  registry.addExtension(
      +[](MLIRContext *context, LowpDialect *, scf::SCFDialect *) {
        context->loadDialect<affine::AffineDialect, linalg::LinalgDialect>();
      });
}
