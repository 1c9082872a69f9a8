//===- FusedResults.cpp - A result, and the ops that are fused to it ------===//

#include "FusedResults.h"

#include "../Common/Blocks.h"
#include "lowp/Dialect/Plan/IR/Reduction.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"

using namespace mlir;

namespace lowp {

static bool isStored(Value value) {
  return llvm::any_of(value.getUses(), [](OpOperand &use) {
    Operation *user = use.getOwner();
    return !isa<tensor::DimOp>(user) && !(user->hasAttr(plan::kFusedAttrName) &&
                                          use.getOperandNumber() == 0);
  });
}

static Buffer defineIfStored(Value value, FunctionLowering &lowering,
                             const Exprs &sizes) {
  if (isStored(value))
    return lowering.defineResult(value, sizes);
  Builder &b = lowering.run();
  Type element = getElementTypeOrSelf(value);
  lowering.defineAlias(
      value, Buffer::dense(b(host::WorkspaceOp::create(b, b.i64(0))), element,
                           tile::elementBits(element), sizes));
  return lowering.buffer(value);
}

static void defineQuantize(QuantizeOp op, FunctionLowering &lowering,
                           const Exprs &sizes) {
  Buffer codes = lowering.defineResult(op, sizes);
  if (op.getRule()) {
    lowering.defineScales(op, codes.sizes);
    return;
  }
  Buffer scale = lowering.buffer(op.getScale());
  requireBlockCounts(op.getType(), {codes, scale}, "lowp.quantize");
  lowering.defineAlias(op, scale);
}

/// Blocks raise the result from 0, as integers. That orders magnitudes as
/// floats do, with NaN above all.
static void defineAmax(plan::AmaxOp op, FunctionLowering &lowering,
                       const Exprs &sizes) {
  Builder &b = lowering.run();
  Buffer result = lowering.defineResult(
      op, llvm::map_to_vector(op.getKept(),
                              [&](int64_t axis) { return sizes[axis]; }));
  Expr startsAtZero = b.i1(true);
  if (!op.getEmpty().isPosZero())
    for (Expr size : sizes)
      startsAtZero = startsAtZero & (size > 0);
  Expr isDense = b.i1(true), elements = b.i64(1);
  for (unsigned axis = result.rank(); axis-- > 0;) {
    isDense = isDense & equal(result.strides[axis], elements);
    elements = elements * result.sizes[axis];
  }
  b.when(
      startsAtZero & isDense,
      [&] { host::MemsetOp::create(b, result.pointer, elements * 4, 0); },
      [&] {
        emitMap(
            b, lowering.kernelName("start_amax"), result,
            [&](Coords, Expr) {
              return select(
                  startsAtZero, b.real(b.getF32Type(), 0),
                  b.real(b.getF32Type(), op.getEmpty().convertToDouble()));
            },
            MapRuns::Rarely);
      });
}

FusedResults::FusedResults(Value value, FunctionLowering &lowering,
                           const Exprs &sizes)
    : y(defineIfStored(value, lowering, sizes)), storesY(isStored(value)) {
  for (Operation *next = value.getDefiningOp()->getNextNode(); next;
       next = next->getNextNode()) {
    if (!next->hasAttr(plan::kFusedAttrName) || next->getNumOperands() == 0 ||
        next->getOperand(0) != value)
      continue;
    if (auto quantize = dyn_cast<QuantizeOp>(next))
      defineQuantize(quantizes.emplace_back(quantize), lowering, y.sizes);
    if (auto amax = dyn_cast<plan::AmaxOp>(next))
      defineAmax(amaxes.emplace_back(amax), lowering, y.sizes);
  }
}

} // namespace lowp
