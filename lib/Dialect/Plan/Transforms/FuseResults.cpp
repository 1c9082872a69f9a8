//===- FuseResults.cpp - Quantizes and amaxes in the kernel before them ---===//

#include "FuseResults.h"

#include "lowp/Dialect/Plan/IR/Reduction.h"
#include "lowp/Dialect/Plan/IR/Schedule.h"
#include "lowp/Dialect/Plan/IR/WeightFormat.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Math/IR/Math.h"

using namespace mlir;

namespace lowp::plan {

static StringRef nounFor(Operation *producer) {
  return isa<MatmulOp>(producer) ? "einsum" : "attention";
}

static std::optional<std::string> obstacleToQuantizing(Operation *producer,
                                                       QuantizeOp quantize) {
  QTensorType type = quantize.getType();
  if (type.getCodeType().getIntOrFloatBitWidth() != 8)
    return "its codes are narrower than a byte";
  if (type.getZeroType() || type.getOffsetType() || type.getGlobalType() ||
      quantize.getSeed())
    return "it has a zero point, an offset, a global scale or a seed";
  if (!quantize.getRule()) {
    Operation *source = quantize.getScale().getDefiningOp();
    if (source && !source->isBeforeInBlock(producer))
      return ("its scale is computed after the " + nounFor(producer)).str();
    return std::nullopt;
  }
  auto op = dyn_cast<MatmulOp>(producer);
  if (!op)
    return "its scales are not given";
  int64_t length = 1;
  for (auto [axis, block] : llvm::enumerate(type.getBlock())) {
    if (block == 1)
      continue;
    if (op.getOutN().size() != 1 || !std::cmp_equal(axis, op.getOutN()[0]) ||
        block > kMaxGroup || !llvm::isPowerOf2_64(block))
      return "a tile holds only blocks of one row, whose length is a power of "
             "two up to 128; give the scale, or use such blocks";
    length = block;
  }
  if (llvm::any_of(getSchedules(op), [&](ScheduleAttr schedule) {
        Mnk tile = schedule.getTileSize();
        return tile.n % length != 0 || !llvm::isPowerOf2_64(tile.n);
      }))
    return "the tiles of the einsum's lowp.schedule do not hold its blocks";
  return std::nullopt;
}

static void fuseQuantize(Operation *op, QuantizeOp quantize) {
  if (std::optional<std::string> obstacle = obstacleToQuantizing(op, quantize))
    emitRemark(quantize.getLoc()) << "this quantize is not fused into the "
                                  << nounFor(op) << " before it: " << *obstacle;
  else
    quantize->setAttr(kFusedAttrName, UnitAttr::get(op->getContext()));
}

static void fuseAmax(Operation *op, linalg::GenericOp generic) {
  std::optional<Reduction> reduction = Reduction::match(generic);
  if (!reduction || reduction->combiner != Reduction::Combiner::MaximumF)
    return;
  auto init = dyn_cast_if_present<FloatAttr>(reduction->init);
  Value term = reduction->term;
  bool isMagnitude = false;
  while (isa_and_present<arith::ExtFOp, math::AbsFOp>(term.getDefiningOp())) {
    isMagnitude |= isa<math::AbsFOp>(term.getDefiningOp());
    term = term.getDefiningOp()->getOperand(0);
  }
  if (!isMagnitude || !init || !init.getType().isF32() ||
      !(init.getValueAsDouble() <= 0) || generic.getNumDpsInputs() != 1 ||
      generic.getInputs()[0] != op->getResult(0) ||
      term != generic.getBody()->getArgument(0) ||
      !generic.getIndexingMapsArray()[0].isPermutation())
    return;
  AffineMap toResult = generic.getIndexingMapsArray()[1].compose(
      inversePermutation(generic.getIndexingMapsArray()[0]));
  if (!toResult.isProjectedPermutation()) {
    emitRemark(generic.getLoc())
        << "this amax is not fused into the " << nounFor(op)
        << " before it: its result has "
           "an axis that the "
        << nounFor(op) << "'s lacks; drop that axis, and reshape after";
    return;
  }
  SmallVector<int64_t> kept;
  for (unsigned axis : llvm::seq(toResult.getNumResults()))
    kept.push_back(toResult.getDimPosition(axis));
  IRRewriter rewriter(generic);
  auto amax = rewriter.replaceOpWithNewOp<AmaxOp>(
      generic, generic.getResultTypes()[0], op->getResult(0), kept,
      init.getValue());
  amax->setAttr(kFusedAttrName, rewriter.getUnitAttr());
}

static void fuseUsers(Operation *op) {
  for (Operation *user :
       SetVector<Operation *>(op->user_begin(), op->user_end())) {
    if (user->getBlock() != op->getBlock())
      continue;
    if (auto quantize = dyn_cast<QuantizeOp>(user);
        quantize && quantize.getInput() == op->getResult(0))
      fuseQuantize(op, quantize);
    else if (auto generic = dyn_cast<linalg::GenericOp>(user))
      fuseAmax(op, generic);
  }
}

void fuseAround(MatmulOp op) {
  fuseSecondProduct(op);
  fuseUsers(op);
}

void fuseAround(AttentionOp op) { fuseUsers(op); }

} // namespace lowp::plan
