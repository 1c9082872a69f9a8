//===- MatmulOp.cpp - A matrix product and what its kernel also gives -----===//

#include "lowp/Dialect/Plan/IR/PlanDialect.h"

#include "mlir/IR/TypeUtilities.h"

using namespace mlir;
using namespace lowp;
using namespace lowp::plan;

SmallVector<AffineMap> MatmulOp::getEpilogueMapsArray() {
  return llvm::to_vector(getEpilogueMaps().getAsValueRange<AffineMapAttr>());
}

Type MatmulOp::getSumType() {
  Builder b(getContext());
  return getElementTypeOrSelf(getX()).isInteger() &&
                 getElementTypeOrSelf(getW()).isInteger()
             ? Type(b.getI32Type())
             : b.getF32Type();
}

bool MatmulOp::hasHalfX() {
  return isa<Float16Type, BFloat16Type>(getElementTypeOrSelf(getX()));
}

std::pair<Value, SmallVector<int64_t>> MatmulOp::getRowSource() {
  if (getGrouping() == Grouping::ById)
    return {getGroups(),
            llvm::to_vector(llvm::seq(getGroups().getType().getRank()))};
  return {getX(), llvm::to_vector(getXM().take_back(getOutM().size()))};
}

static LogicalResult verifyAxisLists(MatmulOp op, StringRef name, Value tensor,
                                     ArrayRef<ArrayRef<int64_t>> lists) {
  SmallVector<int64_t> axes;
  for (ArrayRef<int64_t> list : lists)
    llvm::append_range(axes, list);
  llvm::sort(axes);
  auto rank = static_cast<int64_t>(getTensorShape(tensor.getType()).size());
  if (!llvm::equal(axes, llvm::seq(rank)))
    return op.emitOpError("must list each of the ")
           << rank << " axes of " << name << " once";
  return success();
}

static LogicalResult verifyRole(MatmulOp op, StringRef role, Value lhs,
                                ArrayRef<int64_t> lhsAxes, Value rhs,
                                ArrayRef<int64_t> rhsAxes) {
  if (lhsAxes.size() != rhsAxes.size())
    return op.emitOpError("has ") << role << " lists of " << lhsAxes.size()
                                  << " and " << rhsAxes.size() << " axes";
  for (auto [lhsAxis, rhsAxis] : llvm::zip_equal(lhsAxes, rhsAxes)) {
    int64_t left = getTensorShape(lhs.getType())[lhsAxis];
    int64_t right = getTensorShape(rhs.getType())[rhsAxis];
    if (failed(verifyCompatibleDims({left, right})))
      return op.emitOpError("pairs ")
             << role << " axes of sizes " << left << " and " << right;
  }
  return success();
}

/// As above, but `axes` may begin with some of size 1 that the result lacks.
static LogicalResult verifyFreeRole(MatmulOp op, StringRef role, Value operand,
                                    ArrayRef<int64_t> axes,
                                    ArrayRef<int64_t> outAxes) {
  while (axes.size() > outAxes.size() &&
         getTensorShape(operand.getType())[axes.front()] == 1)
    axes = axes.drop_front();
  return verifyRole(op, role, operand, axes, op.getResult(), outAxes);
}

static LogicalResult verifyEpilogueInputs(MatmulOp op) {
  SmallVector<AffineMap> maps = op.getEpilogueMapsArray();
  if (maps.size() != op.getEpilogueInputs().size())
    return op.emitOpError("needs one map for each epilogue input");
  ArrayRef<int64_t> result = op.getType().getShape();
  for (auto [index, input, map] :
       llvm::enumerate(op.getEpilogueInputs(), maps)) {
    ArrayRef<int64_t> shape = getTensorShape(input.getType());
    if (!isElementwiseMap(map) || map.getNumDims() != result.size() ||
        map.getNumResults() != shape.size())
      return op.emitOpError("map ")
             << index << " must give each axis of its input an axis of the "
             << "result, or 0";
    for (auto [size, expr] : llvm::zip_equal(shape, map.getResults()))
      if (auto dim = dyn_cast<AffineDimExpr>(expr);
          dim &&
          failed(verifyCompatibleDims({size, result[dim.getPosition()]})))
        return op.emitOpError("epilogue input ")
               << index << " has size " << size << " where the result has "
               << result[dim.getPosition()];
  }
  return success();
}

/// Pairs the batch and m axes, which is all that groups change.
static LogicalResult verifyRows(MatmulOp op) {
  Value x = op.getX(), w = op.getW(), out = op.getResult();
  std::optional<Grouping> grouping = op.getGrouping();
  if (grouping.has_value() != static_cast<bool>(op.getGroups()))
    return op.emitOpError("needs both groups and their form, or neither");
  if (failed(verifyRole(op, "batch", x, op.getXBatch(), out, op.getOutBatch())))
    return failure();
  bool sharesBatch = !grouping || grouping == Grouping::Masked;
  if (sharesBatch &&
      failed(verifyRole(op, "batch", x, op.getXBatch(), w, op.getWBatch())))
    return failure();
  if (!grouping)
    return verifyFreeRole(op, "m", x, op.getXM(), op.getOutM());
  size_t rows = op.getXM().size(), rank = op.getGroups().getType().getRank();
  if (op.getWBatch().size() != 1 || (!sharesBatch && !op.getXBatch().empty()) ||
      op.getOutM().size() != rank || rows == 0 || rows > rank ||
      (grouping != Grouping::ById && rank != 1))
    return op.emitOpError("has axes that no lowp.grouped_einsum has");
  return verifyRole(op, "m", x, op.getXM(), out, op.getOutM().take_front(rows));
}

LogicalResult MatmulOp::verify() {
  if (getXK().empty())
    return emitOpError("must contract at least one axis");
  Value x = getX(), w = getW(), out = getResult();
  auto isWide = [](Value operand) {
    Type element = getElementTypeOrSelf(operand);
    return isa<TensorType>(operand.getType()) &&
           !(element.isIntOrFloat() && element.getIntOrFloatBitWidth() <= 8);
  };
  if (isWide(x) && isWide(w) && !getElementTypeOrSelf(x).isF32() &&
      getElementTypeOrSelf(x) != getElementTypeOrSelf(w))
    return emitOpError("needs a w that is a qtensor, or has x's element type "
                       "or one of at most 8 bits");
  if (getSecondW() && getSecondW().getType() != w.getType())
    return emitOpError("needs both weights of one type");
  return success(
      succeeded(
          verifyAxisLists(*this, "x", x, {getXBatch(), getXM(), getXK()})) &&
      succeeded(
          verifyAxisLists(*this, "w", w, {getWBatch(), getWN(), getWK()})) &&
      succeeded(verifyAxisLists(*this, "the result", out,
                                {getOutBatch(), getOutM(), getOutN()})) &&
      succeeded(verifyRole(*this, "k", x, getXK(), w, getWK())) &&
      succeeded(verifyRows(*this)) &&
      succeeded(verifyFreeRole(*this, "n", w, getWN(), getOutN())) &&
      succeeded(verifyEpilogueInputs(*this)));
}

LogicalResult MatmulOp::verifyRegions() {
  Block &body = getEpilogue().front();
  SmallVector<Type> expected(getNumSums(), getSumType());
  for (Value input : getEpilogueInputs())
    expected.push_back(getElementTypeOrSelf(input));
  if (!llvm::equal(body.getArgumentTypes(), expected))
    return emitOpError("needs an epilogue that takes (") << expected << ")";
  auto yield = dyn_cast<YieldOp>(body.back());
  if (!yield || yield.getValue().getType() != getType().getElementType())
    return emitOpError("needs an epilogue that yields ")
           << getType().getElementType();
  for (Operation &op : body.without_terminator())
    if (!isScalarArithmetic(&op))
      return op.emitOpError("cannot be in an epilogue, which holds only scalar "
                            "arith and math ops");
  return success();
}

LogicalResult AmaxOp::verify() {
  ArrayRef<int64_t> shape = getInput().getType().getShape();
  SmallVector<int64_t> kept;
  for (int64_t axis : getKept()) {
    if (axis < 0 || axis >= std::ssize(shape) ||
        llvm::count(getKept(), axis) != 1)
      return emitOpError("must keep different axes of its input");
    kept.push_back(shape[axis]);
  }
  if (failed(verifyCompatibleShape(kept, getType().getShape())))
    return emitOpError("needs a result with the sizes of the kept axes");
  return success();
}
