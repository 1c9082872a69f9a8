//===- StepUpstream.cpp - Stepping over upstream's ops --------------------===//
//
// A step checks an op and finds the shapes of its results. Sampler.cpp computes
// their elements, but a reduction is computed whole, here.
//
//===----------------------------------------------------------------------===//

#include "Program.h"

#include "../Quantize/ShapeOps.h"
#include "Reduction.h"
#include "ScalarOps.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlowOps.h"
#include "mlir/Dialect/Utils/IndexingUtils.h"
#include "mlir/IR/TypeUtilities.h"

using namespace mlir;
using namespace lowp;
using namespace lowp::reference;

FailureOr<SmallVector<int64_t>> Program::resolveSizes(ArrayRef<int64_t> shape,
                                                      ValueRange sizes) {
  SmallVector<int64_t> resolved(shape);
  for (int64_t &size : resolved) {
    if (!ShapedType::isDynamic(size))
      continue;
    FailureOr<Parts> value = materialize(sizes.front());
    if (failed(value))
      return failure();
    size = static_cast<int64_t>(value->front().get(0));
    sizes = sizes.drop_front();
  }
  return resolved;
}

LogicalResult Program::stepSlice(tensor::ExtractSliceOp op) {
  auto offsets = resolveSizes(op.getStaticOffsets(), op.getOffsets());
  auto sizes = resolveSizes(op.getStaticSizes(), op.getSizes());
  auto steps = resolveSizes(op.getStaticStrides(), op.getStrides());
  if (failed(offsets) || failed(sizes) || failed(steps))
    return failure();
  ArrayRef<int64_t> whole = getShape(op.getSource());
  SmallVector<int64_t> shape;
  State &state = states[op];
  for (auto [axis, offset, size, step, stride] :
       llvm::enumerate(*offsets, *sizes, *steps, computeStrides(whole))) {
    if (failed(checkSliceAxis(op, axis, offset, size, step, whole[axis])))
      return failure();
    state.origin += offset * stride;
    if (op.getDroppedDims()[axis])
      continue;
    shape.push_back(size);
    state.steps.push_back(size > 1 ? step * stride : 0);
  }
  return define(op, shape);
}

LogicalResult Program::stepTensor(Operation *op) {
  Value result = op->getResult(0);
  if (auto slice = dyn_cast<tensor::ExtractSliceOp>(op))
    return stepSlice(slice);
  if (auto concat = dyn_cast<tensor::ConcatOp>(op)) {
    auto shapes = llvm::map_to_vector(
        concat.getInputs(), [&](Value input) { return getShape(input); });
    auto shape = joinShapes(op, concat.getDim(), shapes);
    return failed(shape) ? failure() : define(result, *shape);
  }
  if (auto dim = dyn_cast<tensor::DimOp>(op)) {
    ArrayRef<int64_t> shape = getShape(dim.getSource());
    auto axis = resolveSizes(ShapedType::kDynamic, dim.getIndex());
    if (failed(axis))
      return failure();
    if (axis->front() < 0 || axis->front() >= std::ssize(shape))
      return op->emitOpError() << "asks for axis " << axis->front()
                               << " of the shape " << formatList(shape);
    return storeScalar(dim, shape[axis->front()]);
  }
  if (isa<tensor::ExtractOp>(op))
    return define(result, {});
  if (isa<tensor::CastOp>(op))
    return define(result, getShape(op->getOperand(0)));
  if (auto collapse = dyn_cast<tensor::CollapseShapeOp>(op)) {
    SmallVector<int64_t> shape;
    for (const ReassociationIndices &axes :
         collapse.getReassociationIndices()) {
      shape.push_back(1);
      for (int64_t axis : axes)
        shape.back() *= getShape(collapse.getSrc())[axis];
    }
    return define(result, shape);
  }

  auto expand = dyn_cast<tensor::ExpandShapeOp>(op);
  FailureOr<SmallVector<int64_t>> shape =
      expand
          ? resolveSizes(expand.getStaticOutputShape(), expand.getOutputShape())
          : resolveSizes(
                getTensorShape(result.getType()),
                op->getOperands().drop_front(isa<tensor::SplatOp>(op) ? 1 : 0));
  if (failed(shape) || failed(define(result, *shape)))
    return failure();
  if (expand && ShapedType::getNumElements(*shape) !=
                    ShapedType::getNumElements(getShape(expand.getSrc())))
    return op->emitOpError()
           << "cannot make the shape " << formatList(*shape) << " from "
           << formatList(getShape(expand.getSrc()));
  return success();
}

LogicalResult Program::stepLinalg(linalg::LinalgOp op) {
  bool reduces = op.getNumReductionLoops() > 0;
  auto isElementwise = [&](OpOperand &operand) {
    AffineMap map = op.getMatchingIndexingMap(&operand);
    return op.isDpsInit(&operand)
               ? reduces || map.isPermutation()
               : llvm::all_of(map.getResults(), [](AffineExpr expr) {
                   return isa<AffineDimExpr>(expr) || expr == 0;
                 });
  };
  if (!op.hasPureTensorSemantics() || (reduces && !findCombineOp(op)) ||
      !llvm::all_of(op->getOpOperands(), isElementwise))
    return refuseOp(op);
  for (Operation &inner : op.getBlock()->without_terminator()) {
    if (isa<cf::AssertOp>(inner))
      continue;
    if (!isa<arith::ConstantOp, linalg::IndexOp, tensor::ExtractOp>(inner) &&
        !lookupScalarOp(&inner))
      return refuseOp(&inner);
    if (!inner.getResult(0).getType().isIntOrIndexOrFloat())
      return refuseOp(&inner);
    if (failed(checkElementType(inner.getLoc(), inner.getResult(0).getType())))
      return failure();
  }

  SmallVector<std::optional<int64_t>> loops(op.getNumLoops());
  for (OpOperand &operand : op->getOpOperands()) {
    for (auto [expr, size] :
         llvm::zip_equal(op.getMatchingIndexingMap(&operand).getResults(),
                         getShape(operand.get()))) {
      auto loop = dyn_cast<AffineDimExpr>(expr);
      if (!loop && size == 0)
        return op->emitOpError() << "reads an element of the empty operand "
                                 << operand.getOperandNumber();
      if (!loop)
        continue;
      std::optional<int64_t> &known = loops[loop.getPosition()];
      if (known && *known != size)
        return op->emitOpError()
               << "loop " << loop.getPosition() << " has size " << *known
               << " in one operand but size " << size << " in operand "
               << operand.getOperandNumber() << " at run time";
      known = size;
    }
  }
  if (reduces)
    return stepReduction(op, llvm::map_to_vector(loops, [](auto size) {
                           return size.value_or(0);
                         }));
  for (auto [result, init] :
       llvm::zip_equal(op->getResults(), op.getDpsInits()))
    if (failed(define(result, getShape(init))))
      return failure();
  return success();
}

LogicalResult Program::stepReduction(linalg::LinalgOp op,
                                     ArrayRef<int64_t> loopSizes) {
  Value result = op->getResult(0);
  ArrayRef<int64_t> shape = getShape(op.getDpsInits().front());
  bool exact = !(withIntervals && introducesError(op)) &&
               llvm::all_of(getDataOperands(op),
                            [&](Value operand) { return isExact(operand); });
  // A result that memory cannot hold gets a diagnostic here.
  if (failed(reportAt(op.getLoc(),
                      Tensor::create(getElementTypeOrSelf(result), shape))))
    return failure();
  FailureOr<Estimates> all = evaluateReduction(*this, op, loopSizes, exact);
  if (failed(all))
    return failure();
  states[result].reduced = std::move(*all);
  return define(result, shape);
}

LogicalResult Program::stepElementwise(Operation *op) {
  // Only a select's condition, its first operand, can be a scalar among
  // tensors.
  ArrayRef<int64_t> shape = getShape(op->getOperands().back());
  for (Value operand : op->getOperands())
    if (isa<TensorType>(operand.getType()) && getShape(operand) != shape)
      return op->emitOpError()
             << "has operands of shapes " << formatList(getShape(operand))
             << " and " << formatList(shape) << " at run time";
  return define(op->getResult(0), shape);
}

LogicalResult Program::stepUpstream(Operation *op) {
  if (isa<tensor::CastOp, tensor::CollapseShapeOp, tensor::ConcatOp,
          tensor::ExtractSliceOp, tensor::DimOp, tensor::EmptyOp,
          tensor::ExpandShapeOp, tensor::ExtractOp, tensor::SplatOp>(op))
    return stepTensor(op);
  if (auto structured = dyn_cast<linalg::LinalgOp>(op))
    return stepLinalg(structured);
  if (auto assertion = dyn_cast<cf::AssertOp>(op)) {
    FailureOr<Parts> holds = materialize(assertion.getArg());
    if (succeeded(holds) && holds->front().get(0) == 0)
      return emitError(op->getLoc()) << assertion.getMsg();
    return holds;
  }
  if (auto constant = dyn_cast<arith::ConstantOp>(op)) {
    if (!isa<IntegerAttr, FloatAttr, DenseIntOrFPElementsAttr>(
            constant.getValue()))
      return op->emitOpError() << "must be a number or dense<...> for the "
                                  "reference interpreter";
    // A seed keeps all its bits, which sampling would not.
    if (constant.getType() ==
        RankedTensorType::get({}, IntegerType::get(op->getContext(), 64)))
      return storeScalar(constant, cast<DenseElementsAttr>(constant.getValue())
                                       .getSplatValue<int64_t>());
    auto type = dyn_cast<ShapedType>(constant.getType());
    return define(constant, type ? type.getShape() : ArrayRef<int64_t>());
  }
  return lookupScalarOp(op) ? stepElementwise(op) : refuseOp(op);
}
