//===- Program.cpp - Stepping through a function --------------------------===//

#include "Program.h"

#include "Einsum.h"
#include "Reduction.h"
#include "ScalarOps.h"
#include "Scaling.h"
#include "ShapeOps.h"
#include "Tokens.h"
#include "lowp/Reference/Interpreter.h"
#include "lowp/Reference/Signature.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlowOps.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/Dialect/Utils/IndexingUtils.h"
#include "mlir/IR/TypeUtilities.h"
#include "mlir/Transforms/RegionUtils.h"

#include <numeric>

using namespace mlir;
using namespace lowp;
using namespace lowp::reference;

/// Sampling recurses once per op. An exact value at the end of a longer chain
/// is stored, and an inexact one refused.
static constexpr int kMaxSampleDepth = 256;

/// Beyond this many terms an einsum would take years.
static constexpr double kMaxEinsumTerms = 0x1p56;

template <typename T>
static FailureOr<T> reportAt(Location loc, llvm::Expected<T> result) {
  if (!result)
    return emitError(loc) << toString(result.takeError());
  return std::move(*result);
}

static LogicalResult refuseOp(Operation *op) {
  if (isa<arith::TruncFOp>(op) && cast<arith::TruncFOp>(op).getRoundingmode())
    return op->emitOpError()
           << "has a rounding mode, but the reference interpreter rounds only "
              "to the nearest, ties to even; leave the mode out";
  return op->emitOpError()
         << "is not known to the reference interpreter, which runs lowp's ops "
            "and elementwise arith, math and linalg ops, and linalg's sums, "
            "maxima and minima (docs/numerics.md)";
}

SmallVector<Value> reference::getDataOperands(Operation *op) {
  if (isa<tensor::DimOp, lowp::DimOp>(op))
    return {};
  auto structured = dyn_cast<linalg::LinalgOp>(op);
  if (!structured)
    return op->getOperands();
  llvm::SetVector<Value> values;
  for (OpOperand *operand : structured.getOpOperandsMatchingBBargs())
    if (structured.payloadUsesValueFromOperand(operand))
      values.insert(operand->get());
  getUsedValuesDefinedAbove(op->getRegions(), values);
  return llvm::to_vector(values);
}

bool reference::introducesError(Operation *op) {
  if (isa<AttentionOp, EinsumOp, GroupedEinsumOp>(op))
    return !getElementTypeOrSelf(op->getResult(0)).isInteger();
  auto structured = dyn_cast<linalg::LinalgOp>(op);
  bool approximates = structured && structured.getNumReductionLoops() > 0 &&
                      isa_and_present<arith::AddFOp>(findCombineOp(structured));
  op->walk([&](Operation *inner) {
    std::optional<ScalarOp> scalar = lookupScalarOp(inner);
    approximates |= scalar && scalar->tolerance;
  });
  return approximates;
}

/// Checks that the last parts of a qtensor fit codes of this shape.
static LogicalResult checkBlockCounts(Location loc, QTensorType type,
                                      ArrayRef<int64_t> shape,
                                      ArrayRef<Tensor> lastParts) {
  SmallVector<Part, 3> layout = type.getParts();
  for (auto [part, tensor] : llvm::zip_equal(
           ArrayRef(layout).take_back(lastParts.size()), lastParts)) {
    SmallVector<int64_t> counts = getPartShape(type, part.role, shape);
    if (tensor.getShape() != ArrayRef(counts))
      return emitError(loc)
             << "the " << stringifyPartRole(part.role) << " has the shape "
             << formatList(tensor.getShape()) << ", but codes of shape "
             << formatList(shape) << " need " << formatList(counts);
  }
  return success();
}

/// Checks that the interpreter can hold values of this element type.
static LogicalResult checkElementType(Location loc, Type type) {
  return reportAt(loc, Tensor::create(getElementTypeOrSelf(type), {0}));
}

void Program::store(Value value, Parts parts) {
  State state;
  llvm::append_range(state.shape, parts.front().getShape());
  state.parts = std::move(parts);
  states[value] = std::move(state);
}

LogicalResult Program::storeScalar(Value value, int64_t number) {
  FailureOr<Tensor> tensor =
      reportAt(value.getLoc(), Tensor::create(getElementTypeOrSelf(value), {}));
  if (failed(tensor))
    return failure();
  if (isSeedLike(*tensor))
    writeSeed(*tensor, number);
  else
    tensor->set(0, static_cast<double>(number));
  store(value, {*tensor});
  return success();
}

LogicalResult Program::define(Value value, ArrayRef<int64_t> shape) {
  Operation *op = value.getDefiningOp();
  auto type = dyn_cast<RankedTensorType>(value.getType());
  if (!type && !value.getType().isIntOrIndexOrFloat())
    return refuseOp(op);
  if (failed(checkElementType(op->getLoc(), value.getType())))
    return failure();
  if (type && failed(verifyCompatibleShape(shape, type.getShape())))
    return op->emitOpError() << "gives the shape " << formatList(shape)
                             << " at run time, which is not a " << type;
  int64_t count = 1;
  for (int64_t size : shape)
    if (size < 0 || llvm::MulOverflow(count, std::max<int64_t>(size, 1), count))
      return op->emitOpError() << "gives the shape " << formatList(shape)
                               << ", which no tensor can have";

  State &state = states[value];
  state.shape.assign(shape.begin(), shape.end());
  state.inexact = withIntervals && introducesError(op);
  for (Value operand : getDataOperands(op)) {
    state.inexact |= !isExact(operand);
    state.depth = std::max(state.depth, states.at(operand).depth + 1);
  }
  if (state.depth < kMaxSampleDepth)
    return success();
  if (!state.inexact)
    return materialize(value);
  return op->emitOpError() << "ends a chain of " << kMaxSampleDepth
                           << " inexact ops, the most that a check follows";
}

FailureOr<Parts> Program::materialize(Value value) {
  State &state = states.at(value);
  if (!state.parts.empty())
    return state.parts;
  if (state.inexact)
    return emitError(value.getLoc())
           << "this value is inexact and a later op needs the whole of it, so "
              "the check needs the device's value of it";
  FailureOr<Tensor> tensor = reportAt(
      value.getLoc(), Tensor::create(getElementTypeOrSelf(value), state.shape));
  if (failed(tensor))
    return failure();
  for (int64_t begin = 0; begin < tensor->size(); begin += kSampleSize) {
    Indices indices(std::min(kSampleSize, tensor->size() - begin));
    std::iota(indices.begin(), indices.end(), begin);
    FailureOr<Estimates> elements = sample(value, indices);
    if (failed(elements))
      return failure();
    tensor->write(begin, elements->values);
  }
  store(value, {*tensor});
  return state.parts;
}

LogicalResult Program::stepEinsum(EinsumOp op, ArrayRef<Parts> operands) {
  SmallVector<Equation::Shape> shapes;
  for (const Parts &parts : operands)
    shapes.push_back(parts.front().getShape());
  FailureOr<Equation> equation =
      op.getParsedEquation().bind(shapes, [&] { return op.emitOpError(); });
  if (failed(equation))
    return failure();
  if (countTerms(*equation, *equation) > kMaxEinsumTerms)
    return op.emitOpError() << "sums more than 2^56 terms for each element";
  states[op].equation = *equation;
  return define(op, equation->getOutputShape());
}

LogicalResult Program::stepUpdate(UpdateScaleOp op, ArrayRef<Tensor> operands) {
  const Tensor &amax = operands[0], &history = operands[1],
               &multiplier = operands[2];
  if (failed(op.verifySizes(amax.getShape(), history.getShape(),
                            multiplier.getShape())))
    return failure();
  FailureOr<Parts> results =
      reportAt(op.getLoc(), updateScale(op, amax, history, multiplier));
  if (succeeded(results))
    for (auto [result, tensor] : llvm::zip_equal(op.getResults(), *results))
      store(result, {tensor});
  return results;
}

LogicalResult Program::stepAttention(AttentionOp op) {
  auto shapes = op.inferShapes(llvm::map_to_vector(
      op->getOperands(), [&](Value operand) { return getShape(operand); }));
  if (failed(shapes))
    return failure();
  for (auto [result, shape] : llvm::zip_equal(op.getResults(), *shapes))
    if (failed(define(result, shape)))
      return failure();
  return success();
}

template <typename Op>
LogicalResult Program::stepTokens(Op op, ArrayRef<Parts> operands) {
  if (failed(
          op.verifySizes(llvm::map_to_vector(operands, [](const Parts &parts) {
            return parts.front().getShape();
          }))))
    return failure();
  FailureOr<SmallVector<Parts>> results =
      reportAt(op.getLoc(), evaluateTokenOp(op, operands));
  if (succeeded(results))
    for (auto [result, parts] : llvm::zip_equal(op->getResults(), *results))
      store(result, parts);
  return results;
}

LogicalResult Program::stepLowp(Operation *op) {
  if (auto dim = dyn_cast<lowp::DimOp>(op))
    return storeScalar(dim, getShape(dim.getInput())[dim.getAxis()]);
  if (isa<MoeOp>(op))
    return op->emitOpError() << "means what --lowp-expand-moe makes of it; run "
                                "that pass before the reference interpreter";

  SmallVector<Parts> operands;
  Parts flat;
  for (Value operand : op->getOperands()) {
    FailureOr<Parts> parts = materialize(operand);
    if (failed(parts))
      return failure();
    operands.push_back(*parts);
    llvm::append_range(flat, *parts);
  }
  if (auto einsum = dyn_cast<EinsumOp>(op))
    return stepEinsum(einsum, operands);
  if (auto attention = dyn_cast<AttentionOp>(op))
    return stepAttention(attention);
  if (auto prepare = dyn_cast<PrepareAttentionOp>(op))
    return stepTokens(prepare, operands);
  if (auto append = dyn_cast<AppendOp>(op))
    return stepTokens(append, operands);
  if (auto update = dyn_cast<UpdateScaleOp>(op))
    return stepUpdate(update, flat);
  if (auto grouped = dyn_cast<GroupedEinsumOp>(op)) {
    auto shape =
        grouped.inferShape(getShape(grouped.getX()), getShape(grouped.getW()),
                           getShape(grouped.getGroups()));
    return failed(shape) ? failure() : define(grouped, *shape);
  }
  if (isa<SliceOp, ReshapeOp, TransposeOp, ConcatOp, GatherOp>(op)) {
    FailureOr<Parts> result = evaluateShapeOp(op, operands);
    if (succeeded(result))
      store(op->getResult(0), *result);
    return result;
  }
  if (isa<DisassembleOp>(op)) {
    for (auto [result, part] : llvm::zip_equal(op->getResults(), flat))
      store(result, {part});
    return success();
  }
  if (auto dequantizeOp = dyn_cast<DequantizeOp>(op)) {
    FailureOr<Tensor> result = reportAt(
        op->getLoc(), dequantize(flat, dequantizeOp.getInput().getType(),
                                 dequantizeOp.getType().getElementType()));
    if (succeeded(result))
      store(dequantizeOp, {*result});
    return result;
  }

  // Quantize and assemble both take a full tensor, then any per-block ones.
  auto type = cast<QTensorType>(op->getResult(0).getType());
  auto quantizeOp = dyn_cast<QuantizeOp>(op);
  std::optional<uint64_t> seed;
  if (quantizeOp && quantizeOp.getSeed())
    seed = readSeed(flat.pop_back_val());
  ArrayRef<Tensor> given = ArrayRef(flat).drop_front();
  if (failed(checkBlockCounts(op->getLoc(), type, flat[0].getShape(), given)))
    return failure();
  FailureOr<Parts> result = flat;
  if (quantizeOp)
    result =
        reportAt(op->getLoc(),
                 quantize(flat[0], type, quantizeOp.getRule(), given, seed));
  if (succeeded(result))
    store(op->getResult(0), *result);
  return result;
}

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

LogicalResult Program::step(Operation *op) {
  if (isa_and_present<LowpDialect>(op->getDialect()))
    return stepLowp(op);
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

LogicalResult Program::bindArguments(func::FuncOp function,
                                     ArrayRef<Tensor> inputs) {
  auto slots =
      reportAt(function.getLoc(), flatten(function.getArgumentTypes()));
  if (failed(slots))
    return failure();
  if (slots->size() != inputs.size())
    return emitError(function.getLoc())
           << "the function takes " << slots->size() << " input tensors, but "
           << inputs.size() << " were given";
  SmallVector<Parts> arguments(function.getNumArguments());
  for (auto [slot, tensor] : llvm::zip_equal(*slots, inputs)) {
    if (tensor.getElementType() != slot.type.getElementType() ||
        failed(verifyCompatibleShape(tensor.getShape(), slot.type.getShape())))
      return emitError(function.getLoc())
             << slot.describe("argument") << " is a " << slot.type
             << ", but the input has the shape "
             << formatList(tensor.getShape()) << " and elements of type "
             << tensor.getElementType();
    arguments[slot.owner].push_back(tensor);
  }
  for (auto [value, parts] : llvm::zip(function.getArguments(), arguments)) {
    if (auto type = dyn_cast<QTensorType>(value.getType()))
      if (failed(checkBlockCounts(value.getLoc(), type, parts[0].getShape(),
                                  ArrayRef(parts).drop_front())))
        return failure();
    store(value, parts);
  }
  return success();
}

LogicalResult Program::run(func::FuncOp function, ArrayRef<Tensor> inputs,
                           function_ref<LogicalResult(Operation *)> afterOp) {
  if (!function.getBody().hasOneBlock() ||
      !isa<func::ReturnOp>(function.front().back()))
    return emitError(function.getLoc())
           << "the reference interpreter needs a function with a body of one "
              "block that ends in a return";
  if (failed(bindArguments(function, inputs)))
    return failure();
  for (Operation &op : function.front().without_terminator())
    if (failed(step(&op)) || (afterOp && failed(afterOp(&op))))
      return failure();
  return success();
}

FailureOr<SmallVector<Tensor>> reference::interpret(func::FuncOp function,
                                                    ArrayRef<Tensor> inputs) {
  Program program(/*withIntervals=*/false);
  if (failed(program.run(function, inputs)))
    return failure();
  SmallVector<Tensor> results;
  for (Value value : function.front().back().getOperands()) {
    FailureOr<Parts> parts = program.materialize(value);
    if (failed(parts))
      return failure();
    llvm::append_range(results, *parts);
  }
  return results;
}
