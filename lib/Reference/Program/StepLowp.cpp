//===- StepLowp.cpp - Stepping over lowp's ops ----------------------------===//
//
// Their operands are always stored. So are their results, but for those of
// einsums and attentions, which are sampled.
//
//===----------------------------------------------------------------------===//

#include "Program.h"

#include "../Attention/TokenOps.h"
#include "../Einsum/Einsum.h"
#include "../Quantize/Quantize.h"
#include "../Quantize/Scaling.h"
#include "../Quantize/ShapeOps.h"

using namespace mlir;
using namespace lowp;
using namespace lowp::reference;

/// Beyond this many terms an einsum would take years.
static constexpr double kMaxEinsumTerms = 0x1p56;

LogicalResult Program::stepEinsum(EinsumOp op, ArrayRef<Parts> operands) {
  FailureOr<Equation> equation = op.getParsedEquation().bind(
      getShapes(operands), [&] { return op.emitOpError(); });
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
  if (failed(op.verifySizes(getShapes(operands))))
    return failure();
  FailureOr<SmallVector<Parts>> results =
      reportAt(op.getLoc(), evaluateTokenOp(op, operands));
  if (succeeded(results))
    for (auto [result, parts] : llvm::zip_equal(op->getResults(), *results))
      store(result, parts);
  return results;
}

LogicalResult Program::stepQuantize(Operation *op, Parts operands) {
  // Quantize and assemble both take a full tensor, then any per-block ones.
  auto type = cast<QTensorType>(op->getResult(0).getType());
  auto quantizeOp = dyn_cast<QuantizeOp>(op);
  std::optional<uint64_t> seed;
  if (quantizeOp && quantizeOp.getSeed())
    seed = readSeed(operands.pop_back_val());
  ArrayRef<Tensor> given = ArrayRef(operands).drop_front();
  if (failed(
          checkBlockCounts(op->getLoc(), type, operands[0].getShape(), given)))
    return failure();
  FailureOr<Parts> result = operands;
  if (quantizeOp)
    result =
        reportAt(op->getLoc(), quantize(operands[0], type, quantizeOp.getRule(),
                                        given, seed));
  if (succeeded(result))
    store(op->getResult(0), *result);
  return result;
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
  return stepQuantize(op, std::move(flat));
}
