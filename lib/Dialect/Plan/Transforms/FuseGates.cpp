//===- FuseGates.cpp - Two products of one x in one kernel ----------------===//

#include "FuseResults.h"

#include "lowp/Dialect/Plan/IR/Schedule.h"
#include "lowp/Dialect/Plan/IR/WeightSource.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/IRMapping.h"

using namespace mlir;

namespace lowp::plan {

/// A warp that decodes two weights has registers for only this many rows of x.
static constexpr int64_t kMostGatedRows = 32;

/// A group is taken to be short.
static bool hasFewRows(MatmulOp op) {
  int64_t rows = 1;
  for (int64_t axis : op.getXM()) {
    int64_t size = getTensorShape(op.getX().getType())[axis];
    rows *= ShapedType::isDynamic(size) ? kMostGatedRows + 1
                                        : std::min(size, kMostGatedRows + 1);
  }
  return op.getGroups() || rows <= kMostGatedRows;
}

/// Why `op` cannot also compute `other`, which its epilogue reads under `map`.
static std::optional<StringRef> obstacleToGating(MatmulOp op, MatmulOp other,
                                                 AffineMap map) {
  auto meets = [&](ArrayRef<int64_t> own, ArrayRef<int64_t> others) {
    return llvm::equal(own, others, [&](int64_t axis, int64_t otherAxis) {
      return map.getResult(otherAxis) ==
             getAffineDimExpr(axis, op.getContext());
    });
  };
  auto axesOf = [](MatmulOp matmul) {
    return std::array{matmul.getXBatch(), matmul.getXM(), matmul.getXK(),
                      matmul.getWBatch(), matmul.getWN(), matmul.getWK()};
  };
  if (!other->hasOneUse())
    return "its value has another use, so it must be stored";
  if (op.getSecondW() || other.getSecondW())
    return "a kernel multiplies x by two weights at most";
  if (op.getW().getType() != other.getW().getType() ||
      isPacked(op) != isPacked(other))
    return "their weights differ in type, or only one is marked {lowp.weight}";
  if (axesOf(op) != axesOf(other) || op.getGroups() != other.getGroups() ||
      op.getGrouping() != other.getGrouping() ||
      !meets(op.getOutBatch(), other.getOutBatch()) ||
      !meets(op.getOutM(), other.getOutM()) ||
      !meets(op.getOutN(), other.getOutN()))
    return "their axes or groups differ";
  if (op.getAccumulate() != other.getAccumulate() ||
      op.getBatchInvariant() != other.getBatchInvariant())
    return "their options differ";
  if (op->hasAttr(kScheduleAttrName) || other->hasAttr(kScheduleAttrName))
    return "one has a lowp.schedule";
  if (WeightSource(op).gather || WeightSource(other).gather)
    return "their weights are gathered";
  if (op.hasHalfX() && !hasFewRows(op))
    return "beside a 16-bit x that may have more than 32 rows, two kernels "
           "are faster";
  return std::nullopt;
}

static void absorbProduct(MatmulOp op, MatmulOp other, unsigned input) {
  Block &body = op.getEpilogue().front(), &from = other.getEpilogue().front();
  SmallVector<AffineMap> maps = op.getEpilogueMapsArray();
  BlockArgument element = body.getArgument(1 + input);
  IRMapping mapping;
  mapping.map(from.getArgument(0),
              body.insertArgument(1, op.getSumType(), other.getLoc()));
  for (auto [argument, map] : llvm::zip_equal(from.getArguments().drop_front(),
                                              other.getEpilogueMapsArray())) {
    mapping.map(argument,
                body.addArgument(argument.getType(), argument.getLoc()));
    maps.push_back(map.compose(maps[input]));
  }
  OpBuilder b(op.getEpilogue());
  for (Operation &inner : from.without_terminator())
    b.clone(inner, mapping);
  element.replaceAllUsesWith(mapping.lookup(from.back().getOperand(0)));
  body.eraseArgument(element.getArgNumber());

  maps.erase(maps.begin() + input);
  op.setEpilogueMapsAttr(b.getAffineMapArrayAttr(maps));
  op.getEpilogueInputsMutable().append(other.getEpilogueInputs());
  op.getEpilogueInputsMutable().erase(input);
  op.getSecondWMutable().assign(other.getW());
  op->setLoc(b.getFusedLoc({op.getLoc(), other.getLoc()}));
  other.erase();
}

void fuseSecondProduct(MatmulOp op) {
  for (auto [index, input, map] :
       llvm::enumerate(op.getEpilogueInputs(), op.getEpilogueMapsArray())) {
    auto other = input.getDefiningOp<MatmulOp>();
    if (!other || other.getX() != op.getX())
      continue;
    std::optional<StringRef> obstacle = obstacleToGating(op, other, map);
    if (!obstacle)
      return absorbProduct(op, other, index);
    emitRemark(other.getLoc())
        << "this einsum does not share a kernel with the one that it is "
           "combined with: "
        << *obstacle;
  }
}

/// The offset of `slice`, if it takes all of `op`'s result but for one half of
/// the result's n axis.
static std::optional<int64_t> findHalf(MatmulOp op,
                                       tensor::ExtractSliceOp slice) {
  int64_t n = op.getOutN().front();
  if (!slice || !slice.hasUnitStride() ||
      slice.getType().getRank() != op.getType().getRank())
    return std::nullopt;
  auto [rows, rowAxes] = op.getRowSource();
  for (auto [axis, whole, offset, size] :
       llvm::enumerate(op.getType().getShape(), slice.getStaticOffsets(),
                       slice.getMixedSizes())) {
    std::optional<int64_t> known = getConstantIntValue(size);
    bool isKept = offset == 0 && known == whole;
    if (std::cmp_equal(axis, n)) {
      isKept = known && 2 * *known == whole && (offset == 0 || offset == known);
    } else if (!known && offset == 0) {
      // A dynamic size must be that of the rows, as sizes are resolved.
      size_t row = llvm::find(op.getOutM(), axis) - op.getOutM().begin();
      Operation *dim = cast<Value>(size).getDefiningOp();
      std::optional<int64_t> from;
      if (auto plain = dyn_cast_if_present<tensor::DimOp>(dim))
        from = plain.getConstantIndex();
      if (auto quantized = dyn_cast_if_present<DimOp>(dim))
        from = quantized.getAxis();
      isKept = from && row < rowAxes.size() && dim->getOperand(0) == rows &&
               from == rowAxes[row];
    }
    if (!isKept)
      return std::nullopt;
  }
  return slice.getStaticOffsets()[n];
}

static LogicalResult halveProduct(MatmulOp op, PatternRewriter &rewriter) {
  auto type = dyn_cast<QTensorType>(op.getW().getType());
  SmallVector<Operation *> users(op->getUsers());
  if (!type || !type.hasStaticShape() || op.getWN().size() != 1 ||
      op.getOutN().size() != 1 || users.size() != 2 || op.getSecondW() ||
      !op.getEpilogueInputs().empty() || op->hasAttr(kScheduleAttrName) ||
      WeightSource(op).gather)
    return rewriter.notifyMatchFailure(op, "not a bare product of a qtensor");
  int64_t axis = op.getWN().front(), half = type.getDimSize(axis) / 2;
  SmallVector<int64_t> offsets;
  for (Operation *user : users)
    if (auto offset = findHalf(op, dyn_cast<tensor::ExtractSliceOp>(user));
        offset && user->hasOneUse() && user->getBlock() == op->getBlock())
      offsets.push_back(*offset);
  int64_t block = type.getBlock()[axis];
  if (offsets.size() != 2 || half == 0 ||
      *users[0]->user_begin() != *users[1]->user_begin() ||
      !isa<linalg::GenericOp>(*users[0]->user_begin()) ||
      (block != QTensorType::kWholeAxis && half % block != 0))
    return rewriter.notifyMatchFailure(op, "no op joins its whole halves");

  for (auto [user, offset] : llvm::zip_equal(users, offsets)) {
    SmallVector<int64_t> starts(type.getRank(), 0), sizes(type.getShape());
    starts[axis] = offset;
    sizes[axis] = half;
    Value part =
        SliceOp::create(rewriter, op.getLoc(), op.getW(),
                        getAsIndexOpFoldResult(op.getContext(), starts),
                        getAsIndexOpFoldResult(op.getContext(), sizes));
    IRMapping mapping;
    mapping.map(op.getW(), part);
    Operation *product = rewriter.clone(*op, mapping);
    product->getResult(0).setType(user->getResult(0).getType());
    rewriter.replaceOp(user, product);
  }
  rewriter.eraseOp(op);
  return success();
}

void populateHalvingPatterns(RewritePatternSet &patterns) {
  patterns.add(halveProduct);
}

} // namespace lowp::plan
