//===- PlanDialect.cpp - The ops of lowp_plan and their verifiers ---------===//

#include "lowp/Dialect/Plan/IR/PlanDialect.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/IR/DialectImplementation.h"
#include "mlir/IR/TypeUtilities.h"

using namespace mlir;
using namespace lowp;
using namespace lowp::plan;

#include "lowp/Dialect/Plan/IR/PlanDialect.cpp.inc"
#define GET_OP_CLASSES
#include "lowp/Dialect/Plan/IR/PlanOps.cpp.inc"

void PlanDialect::initialize() {
  registerAttributes();
  addOperations<
#define GET_OP_LIST
#include "lowp/Dialect/Plan/IR/PlanOps.cpp.inc"
      >();
}

bool plan::isElementwiseMap(AffineMap map) {
  return map.getNumSymbols() == 0 &&
         llvm::all_of(map.getResults(), [](AffineExpr expr) {
           return isa<AffineDimExpr>(expr) || expr == 0;
         });
}

bool plan::isWeightArgument(Value value) {
  auto argument = dyn_cast<BlockArgument>(value);
  if (!argument || !argument.getOwner()->isEntryBlock())
    return false;
  auto function = dyn_cast<func::FuncOp>(argument.getOwner()->getParentOp());
  return function && function.getArgAttr(argument.getArgNumber(),
                                         LowpDialect::kWeightAttrName);
}

bool plan::isScalarArithmetic(Operation *op) {
  auto isScalar = [](Type type) { return type.isIntOrIndexOrFloat(); };
  return isa_and_present<arith::ArithDialect, math::MathDialect>(
             op->getDialect()) &&
         llvm::all_of(op->getOperandTypes(), isScalar) &&
         llvm::all_of(op->getResultTypes(), isScalar);
}

SmallVector<AffineMap> MatmulOp::getEpilogueMapsArray() {
  return llvm::to_vector(getEpilogueMaps().getAsValueRange<AffineMapAttr>());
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

LogicalResult MatmulOp::verify() {
  if (getXK().size() != 1)
    return emitOpError("must contract exactly one axis");
  if (isa<TensorType>(getW().getType()) &&
      getElementTypeOrSelf(getW()) != getElementTypeOrSelf(getX()))
    return emitOpError("needs a w that is a qtensor or has x's element type");
  Value x = getX(), w = getW(), out = getResult();
  return success(
      succeeded(
          verifyAxisLists(*this, "x", x, {getXBatch(), getXM(), getXK()})) &&
      succeeded(
          verifyAxisLists(*this, "w", w, {getWBatch(), getWN(), getWK()})) &&
      succeeded(verifyAxisLists(*this, "the result", out,
                                {getOutBatch(), getOutM(), getOutN()})) &&
      succeeded(verifyRole(*this, "k", x, getXK(), w, getWK())) &&
      succeeded(verifyFreeRole(*this, "m", x, getXM(), getOutM())) &&
      succeeded(verifyFreeRole(*this, "n", w, getWN(), getOutN())) &&
      succeeded(verifyRole(*this, "batch", x, getXBatch(), w, getWBatch())) &&
      succeeded(
          verifyRole(*this, "batch", x, getXBatch(), out, getOutBatch())) &&
      succeeded(verifyEpilogueInputs(*this)));
}

LogicalResult MatmulOp::verifyRegions() {
  Block &body = getEpilogue().front();
  SmallVector<Type> expected{Float32Type::get(getContext())};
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
