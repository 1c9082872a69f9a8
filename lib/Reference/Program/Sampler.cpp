//===- Sampler.cpp - Computing chosen elements of a value -----------------===//

#include "../Attention/Attention.h"
#include "../Einsum/Einsum.h"
#include "Program.h"
#include "Reduction.h"
#include "ScalarOps.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlowOps.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/Dialect/Utils/IndexingUtils.h"
#include "mlir/IR/TypeUtilities.h"

#include <list>

using namespace mlir;
using namespace lowp;
using namespace lowp::reference;

/// Serves one request, recursing from a value to its operands.
class lowp::reference::Sampler {
public:
  explicit Sampler(const Program &program) : program(program) {}

  FailureOr<Estimates> sample(Value value, const Indices &indices);
  /// `loops` has the indices of `count` points along each loop of `op`.
  FailureOr<Estimates> sampleInBody(linalg::LinalgOp op, Value wanted,
                                    ArrayRef<Indices> loops, size_t count);

private:
  FailureOr<Estimates> compute(OpResult value, const Indices &indices);
  FailureOr<Estimates> computeLinalg(linalg::LinalgOp op, unsigned result,
                                     const Indices &indices);
  FailureOr<Estimates> computeSlice(tensor::ExtractSliceOp op, Indices indices);
  FailureOr<Estimates> computeConcat(tensor::ConcatOp op,
                                     const Indices &indices);
  /// An op whose operands' elements are at hand, in a linalg body or outside.
  FailureOr<Estimates> computeFrom(Operation *op,
                                   ArrayRef<const Estimates *> operands,
                                   size_t count);
  /// The elements of `value` that go with `indices`; a scalar goes with all.
  FailureOr<Estimates> sampleOrRepeat(Value value, const Indices &indices);

  struct Memo {
    Value value;
    Indices indices;
    Estimates estimates;
  };

  const Program &program;
  /// Values with several uses, which could otherwise take exponential time.
  std::list<Memo> memos;
};

static double toNumber(Attribute attribute) {
  if (auto real = dyn_cast<FloatAttr>(attribute)) {
    if (!isByteFloat(real.getType()))
      return real.getValueAsDouble();
    // Upstream's conversion turns E8M0's NaN into infinity.
    APInt code = real.getValue().bitcastToAPInt();
    return FloatFormat::of(real.getType())
        .decode(code.getZExtValue(), code.getBitWidth());
  }
  auto integer = cast<IntegerAttr>(attribute);
  return toExactDouble(integer.getValue(), holdsUnsigned(integer.getType()));
}

static FailureOr<Estimates> sampleConstant(arith::ConstantOp op,
                                           const Indices &indices) {
  Estimates result;
  auto dense = dyn_cast<DenseElementsAttr>(op.getValue());
  if (dense && !dense.isSplat()) {
    auto elements = dense.getValues<Attribute>();
    for (int64_t index : indices)
      result.values.push_back(toNumber(elements[index]));
  } else {
    result.values.assign(
        indices.size(),
        toNumber(dense ? dense.getSplatValue<Attribute>() : op.getValue()));
  }
  if (getElementTypeOrSelf(op.getType()).isIntOrIndex() &&
      llvm::any_of(result.values, [](double v) { return std::isnan(v); }))
    return op.emitOpError()
           << "holds an integer beyond the interpreter's limit of 2^53";
  return result;
}

Estimates reference::readElements(const Tensor &tensor,
                                  const Indices &indices) {
  Estimates stored;
  stored.values.resize(indices.size());
  tensor.gather(0, indices, stored.values.data());
  return stored;
}

static Estimates pickElements(const Estimates &all, const Indices &indices) {
  Estimates picked;
  for (int64_t index : indices) {
    picked.values.push_back(all.values[index]);
    if (all.isExact())
      continue;
    picked.worst.push_back(all.worst[index]);
    picked.likely.push_back(all.likely[index]);
  }
  return picked;
}

FailureOr<Estimates> Sampler::sampleOrRepeat(Value value,
                                             const Indices &indices) {
  if (isa<TensorType>(value.getType()))
    return sample(value, indices);
  FailureOr<Estimates> scalar = sample(value, {0});
  if (failed(scalar))
    return failure();
  return pickElements(*scalar, Indices(indices.size(), 0));
}

FailureOr<Estimates> Sampler::computeFrom(Operation *op,
                                          ArrayRef<const Estimates *> operands,
                                          size_t count) {
  Indices indices(count, 0);
  if (auto constant = dyn_cast<arith::ConstantOp>(op))
    return sampleConstant(constant, indices);
  auto extract = dyn_cast<tensor::ExtractOp>(op);
  if (!extract)
    return applyScalarOp(op, operands, program.withIntervals);

  ArrayRef<int64_t> shape = program.getShape(extract.getTensor());
  // A window is read under a select, which never picks an empty one.
  if (llvm::is_contained(shape, 0) &&
      llvm::all_of(op->getUsers(), llvm::IsaPred<arith::SelectOp>)) {
    Estimates zeros;
    zeros.values.assign(count, 0);
    return zeros;
  }
  for (auto [size, coordinates] : llvm::zip_equal(shape, operands)) {
    if (!coordinates->isExact())
      return op->emitOpError() << "has an inexact index, which a check cannot "
                                  "bound";
    for (auto [index, value] : llvm::zip_equal(indices, coordinates->values)) {
      auto at = static_cast<int64_t>(value);
      if (at < 0 || at >= size)
        return op->emitOpError() << "has the index " << at
                                 << ", outside the shape " << formatList(shape);
      index = index * size + at;
    }
  }
  return sample(extract.getTensor(), indices);
}

/// The operands that `computeFrom` takes.
static OperandRange getElementOperands(Operation *op) {
  return op->getOperands().drop_front(isa<tensor::ExtractOp>(op) ? 1 : 0);
}

FailureOr<Estimates> Sampler::computeLinalg(linalg::LinalgOp op,
                                            unsigned result,
                                            const Indices &indices) {
  // For each element, the value of each loop's index.
  std::vector<Indices> loops(op.getNumLoops(), Indices(indices.size()));
  AffineMap resultMap = op.getIndexingMapMatchingResult(op->getResult(result));
  ArrayRef<int64_t> shape = program.getShape(op.getDpsInits()[result]);
  for (auto [i, index] : llvm::enumerate(indices))
    for (auto [axis, at] : llvm::enumerate(getCoordinates(index, shape)))
      loops[resultMap.getDimPosition(axis)][i] = at;
  return sampleInBody(op, op.getBlock()->getTerminator()->getOperand(result),
                      loops, indices.size());
}

FailureOr<Estimates> Sampler::sampleInBody(linalg::LinalgOp op, Value wanted,
                                           ArrayRef<Indices> loops,
                                           size_t count) {
  // The body of a reduction runs without its accumulator.
  bool reduces = op.getNumReductionLoops() > 0;
  Operation *combine = reduces ? findCombineOp(op) : nullptr;
  Indices indices(count, 0);
  llvm::DenseMap<Value, std::unique_ptr<Estimates>> known;
  auto record = [&](Value value, FailureOr<Estimates> estimates) {
    if (succeeded(estimates))
      known[value] = std::make_unique<Estimates>(std::move(*estimates));
    return LogicalResult(success(succeeded(estimates)));
  };
  auto lookUp = [&](Value value) -> const Estimates * {
    if (!known.contains(value) &&
        failed(record(value, sampleOrRepeat(value, indices))))
      return nullptr;
    return known[value].get();
  };

  for (OpOperand *operand : op.getOpOperandsMatchingBBargs()) {
    if (!op.payloadUsesValueFromOperand(operand) ||
        (reduces && op.isDpsInit(operand)))
      continue;
    Indices places(indices.size(), 0);
    for (auto [expr, stride] :
         llvm::zip_equal(op.getMatchingIndexingMap(operand).getResults(),
                         computeStrides(program.getShape(operand->get()))))
      if (auto loop = dyn_cast<AffineDimExpr>(expr))
        for (auto [place, at] : llvm::zip(places, loops[loop.getPosition()]))
          place += at * stride;
    if (failed(record(op.getMatchingBlockArgument(operand),
                      sampleOrRepeat(operand->get(), places))))
      return failure();
  }

  for (Operation &inner : op.getBlock()->without_terminator()) {
    if (&inner == combine)
      continue;
    if (auto index = dyn_cast<linalg::IndexOp>(inner)) {
      const Indices &loop = loops[index.getDim()];
      known[index] = std::make_unique<Estimates>();
      known[index]->values.assign(loop.begin(), loop.end());
      continue;
    }
    auto operands = llvm::map_to_vector(getElementOperands(&inner), lookUp);
    if (llvm::is_contained(operands, nullptr))
      return failure();
    if (auto assertion = dyn_cast<cf::AssertOp>(inner)) {
      if (llvm::is_contained(operands.front()->values, 0))
        return emitError(inner.getLoc()) << assertion.getMsg();
    } else if (failed(record(inner.getResult(0),
                             computeFrom(&inner, operands, indices.size())))) {
      return failure();
    }
  }
  if (!lookUp(wanted))
    return failure();
  return std::move(*known[wanted]);
}

FailureOr<Estimates> Sampler::computeSlice(tensor::ExtractSliceOp op,
                                           Indices indices) {
  const Program::State &state = program.states.at(op);
  for (int64_t &index : indices)
    index = state.origin +
            linearize(getCoordinates(index, state.shape), state.steps);
  return sample(op.getSource(), indices);
}

FailureOr<Estimates> Sampler::computeConcat(tensor::ConcatOp op,
                                            const Indices &indices) {
  Estimates result;
  result.values.resize(indices.size());
  if (!program.isExact(op)) {
    result.worst.resize(indices.size());
    result.likely.resize(indices.size());
  }
  int64_t start = 0;
  for (Value input : op.getInputs()) {
    ArrayRef<int64_t> shape = program.getShape(input);
    SmallVector<int64_t> strides = computeStrides(shape);
    Indices places, own;
    for (auto [place, index] : llvm::enumerate(indices)) {
      SmallVector<int64_t> point = getCoordinates(index, program.getShape(op));
      int64_t along = point[op.getDim()] -= start;
      if (along < 0 || along >= shape[op.getDim()])
        continue;
      places.push_back(static_cast<int64_t>(place));
      own.push_back(linearize(point, strides));
    }
    start += shape[op.getDim()];
    if (own.empty())
      continue;
    FailureOr<Estimates> part = sample(input, own);
    if (failed(part))
      return failure();
    for (auto [i, place, value] : llvm::enumerate(places, part->values)) {
      result.values[place] = value;
      if (result.isExact())
        continue;
      result.worst[place] = part->worstAt(i);
      result.likely[place] = part->likelyAt(i);
    }
  }
  return result;
}

FailureOr<Estimates> Sampler::compute(OpResult value, const Indices &indices) {
  Operation *op = value.getOwner();
  if (isa<AttentionOp, EinsumOp, GroupedEinsumOp>(op)) {
    SmallVector<Parts> operands;
    for (Value operand : op->getOperands())
      operands.push_back(program.states.at(operand).parts);
    const Program::State &state = program.states.at(value);
    Leeway leeway{program.withIntervals, program.fp8};
    if (isa<AttentionOp>(op))
      return evaluateAttention(value, operands, state.shape, indices, leeway);
    if (auto grouped = dyn_cast<GroupedEinsumOp>(op))
      return evaluateGroupedEinsum(grouped, operands, state.shape, indices,
                                   leeway);
    auto einsum = cast<EinsumOp>(op);
    return evaluateEinsum({op, operands, einsum.getParsedEquation(),
                           *state.equation, einsum.getAccumulate()},
                          indices, leeway);
  }
  if (auto structured = dyn_cast<linalg::LinalgOp>(op))
    return computeLinalg(structured, value.getResultNumber(), indices);
  if (auto constant = dyn_cast<arith::ConstantOp>(op))
    return sampleConstant(constant, indices);
  if (auto slice = dyn_cast<tensor::ExtractSliceOp>(op))
    return computeSlice(slice, indices);
  if (auto concat = dyn_cast<tensor::ConcatOp>(op))
    return computeConcat(concat, indices);
  if (isa<tensor::EmptyOp>(op))
    return op->emitOpError() << "has undefined elements, but they are read; "
                                "fill it first";
  if (isa<tensor::CastOp, tensor::CollapseShapeOp, tensor::ExpandShapeOp,
          tensor::SplatOp>(op))
    return sampleOrRepeat(op->getOperand(0), indices);

  std::list<Estimates> storage;
  SmallVector<const Estimates *> operands;
  for (Value operand : getElementOperands(op)) {
    FailureOr<Estimates> estimates = sampleOrRepeat(operand, indices);
    if (failed(estimates))
      return failure();
    operands.push_back(&storage.emplace_back(std::move(*estimates)));
  }
  return computeFrom(op, operands, indices.size());
}

FailureOr<Estimates> Sampler::sample(Value value, const Indices &indices) {
  if (const Parts &parts = program.states.at(value).parts; !parts.empty()) {
    if (isSeedLike(parts.front()) &&
        std::isnan(toExactDouble(APInt(64, readSeed(parts.front())), false)))
      return emitError(value.getLoc())
             << "this integer is beyond the interpreter's limit of 2^53, so it "
                "can only be a seed";
    return readElements(parts.front(), indices);
  }
  if (const std::optional<Estimates> &all = program.states.at(value).reduced)
    return pickElements(*all, indices);
  for (const Memo &memo : memos)
    if (memo.value == value && memo.indices == indices)
      return memo.estimates;
  FailureOr<Estimates> result = compute(cast<OpResult>(value), indices);
  if (succeeded(result) && !value.hasOneUse())
    memos.push_back({value, indices, *result});
  return result;
}

FailureOr<Estimates> Program::sample(Value value,
                                     const Indices &indices) const {
  return Sampler(*this).sample(value, indices);
}

FailureOr<Estimates> Program::sampleInBody(linalg::LinalgOp op, Value value,
                                           ArrayRef<Indices> loops) const {
  return Sampler(*this).sampleInBody(op, value, loops, loops.front().size());
}
