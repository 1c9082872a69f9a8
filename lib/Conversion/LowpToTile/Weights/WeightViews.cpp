//===- WeightViews.cpp - The ops between a weight and its readers --------===//
//
// `prepare` has no workspace in which to copy a view that strides cannot
// express. So its kernels map each element's coordinates back to the argument.
//
//===----------------------------------------------------------------------===//

#include "WeightViews.h"

#include "../Common/Blocks.h"
#include "../Generic/Generic.h"
#include "../Ops.h"
#include "../Views/Views.h"
#include "Derived.h"
#include "lowp/Dialect/Plan/IR/WeightSource.h"

using namespace mlir;
using namespace lowp::tile;

namespace lowp {

static Exprs coordsBeforeView(Builder &b, Operation *op, Coords coords) {
  if (auto reshape = dyn_cast<ReshapeOp>(op))
    return coordsBeforeReshape(
        b, staticSizesOf(b, reshape.getInput().getType()),
        staticSizesOf(b, reshape.getType()), groupReshapeAxes(reshape), coords);
  Exprs before(coords);
  for (auto [axis, coord] : llvm::enumerate(coords))
    if (auto slice = dyn_cast<SliceOp>(op))
      before[axis] = coord + slice.getStaticOffsets()[axis];
    else
      before[cast<TransposeOp>(op).getPermutation()[axis]] = coord;
  return before;
}

/// `source` with the sizes of `part`, and no strides.
static Buffer withSizesOf(Builder &b, Buffer source, const Part &part) {
  source.sizes = staticSizesOf(b, part.type);
  source.strides.assign(source.rank(), b.i64(0));
  return source;
}

Buffers viewWeight(Builder &b, Value value, const Buffers &argument) {
  std::optional<plan::WeightView> view = plan::findWeight(value);
  if (!view || view->ops.empty())
    return argument;
  auto from = cast<QTensorType>(view->root.getType());
  auto to = cast<QTensorType>(value.getType());
  Buffers parts;
  for (auto [part, source] : llvm::zip_equal(to.getParts(), argument))
    parts.emplace_back(withSizesOf(b, source, part)).compute =
        [&b, from, to, role = part.role, ops = view->ops,
         stored = source](Coords coords, Expr mask) {
          Exprs at = firstElementOf(b, getPartBlock(to, role), coords);
          for (Operation *op : ops)
            at = coordsBeforeView(b, op, at);
          return loadValues(b, stored,
                            partCoords(b, getPartBlock(from, role), at), mask);
        };
  return parts;
}

/// Whether `prepare` computes the value of `op`, which is more than a view.
static bool isComputedOnce(Operation *op) {
  auto generic = dyn_cast<linalg::GenericOp>(op);
  return (generic ? !generic.getBody()->without_terminator().empty()
                  : isa<tensor::ConcatOp>(op)) &&
         plan::isDerivedWeight(op->getResult(0));
}

/// Whether `run` needs no more than the sizes of `value`.
static bool isOnlyPrepared(Value value) {
  return plan::findWeight(value) &&
         llvm::all_of(value.getUses(), [&](OpOperand &use) {
           Operation *user =
               value.getParentBlock()->findAncestorOpInBlock(*use.getOwner());
           return plan::isReadByMatmulOnly(use) || isa<DimOp>(user) ||
                  (user->getNumResults() == 1 &&
                   (isComputedOnce(user) ||
                    isOnlyPrepared(user->getResult(0))));
         });
}

/// Fills a piece of the prepared buffer with a derived weight.
static Buffer computeOnce(Value value, FunctionLowering &lowering) {
  Buffer source = lowering.prepareBuffers(value).front();
  std::string tag = describeWeight(value) + ", row-major";
  auto claim = [&](Builder &b) {
    Exprs sizes = staticSizesOf(b, value.getType());
    Expr bytes = denseBytes(b, source.bits, sizes);
    return Buffer::dense(b(host::PreparedOp::create(b, bytes, tag)),
                         source.element, source.bits, sizes);
  };
  Builder &b = lowering.prepare();
  emitCopy(b, lowering.kernelName("derive"), source, claim(b), MapRuns::Rarely);
  claim(lowering.unprepare());
  return claim(lowering.run());
}

std::optional<LogicalResult> lowerWeight(Operation *op,
                                         FunctionLowering &lowering) {
  if (op->getNumResults() != 1 || !plan::findWeight(op->getResult(0)))
    return std::nullopt;
  if (auto generic = dyn_cast<linalg::GenericOp>(op);
      generic && failed(checkGeneric(generic)))
    return failure();
  Value value = op->getResult(0);
  if (isOnlyPrepared(value))
    for (const Buffer &part : sizesOnly(lowering.run(), value.getType()))
      lowering.defineAlias(value, part);
  else if (isComputedOnce(op))
    lowering.defineAlias(value, computeOnce(value, lowering));
  else
    return std::nullopt;
  return success();
}

} // namespace lowp
