//===- Program.cpp - Stepping through a function --------------------------===//

#include "Program.h"

#include "Reduction.h"
#include "ScalarOps.h"
#include "lowp/Reference/Interpreter.h"
#include "lowp/Reference/Signature.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/TypeUtilities.h"
#include "mlir/Transforms/RegionUtils.h"

using namespace mlir;
using namespace lowp;
using namespace lowp::reference;

/// Sampling recurses once per op. An exact value at the end of a longer chain
/// is stored, and an inexact one refused.
static constexpr int kMaxSampleDepth = 256;

LogicalResult reference::refuseOp(Operation *op) {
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

LogicalResult reference::checkBlockCounts(Location loc, QTensorType type,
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

LogicalResult reference::checkElementType(Location loc, Type type) {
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
    Indices indices =
        countFrom(begin, std::min(kSampleSize, tensor->size() - begin));
    FailureOr<Estimates> elements = sample(value, indices);
    if (failed(elements))
      return failure();
    tensor->write(begin, elements->values);
  }
  store(value, {*tensor});
  return state.parts;
}

LogicalResult Program::step(Operation *op) {
  return isa_and_present<LowpDialect>(op->getDialect()) ? stepLowp(op)
                                                        : stepUpstream(op);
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
