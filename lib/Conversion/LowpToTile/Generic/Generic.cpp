//===- Generic.cpp - The operands and loops of a generic ------------------===//

#include "Generic.h"

#include "../Common/Diagnostics.h"
#include "../Ops.h"
#include "Reduce.h"

using namespace mlir;
using namespace lowp::tile;

namespace lowp {

//===----------------------------------------------------------------------===//
// Operands under an elementwise map
//===----------------------------------------------------------------------===//

Exprs applyMap(AffineMap map, ArrayRef<Expr> values) {
  return llvm::map_to_vector(map.getResults(), [&](AffineExpr expr) {
    auto dim = dyn_cast<AffineDimExpr>(expr);
    return dim ? values[dim.getPosition()] : Expr();
  });
}

static void requireOperandSizes(const Buffer &operand, AffineMap map,
                                ArrayRef<Expr> domain, const Twine &name) {
  for (auto [axis, size, expected] :
       llvm::enumerate(operand.sizes, applyMap(map, domain))) {
    std::string subject =
        (name + " has size {0} along axis " + Twine(axis)).str();
    if (expected)
      requireEqual(size, expected, subject + ", but the result needs {1}");
    else
      require(size > 0, subject + ", but element 0 of it is read", {size});
  }
}

//===----------------------------------------------------------------------===//
// Epilogues
//===----------------------------------------------------------------------===//

void requireEpilogueSizes(plan::MatmulOp op, FunctionLowering &lowering) {
  for (auto [input, map] :
       llvm::zip_equal(op.getEpilogueInputs(), op.getEpilogueMapsArray()))
    requireOperandSizes(
        lowering.buffer(input), map, lowering.buffer(op).sizes,
        llvm::formatv("the {0} that is combined with an einsum's result",
                      input.getType()));
}

//===----------------------------------------------------------------------===//
// linalg.generic
//===----------------------------------------------------------------------===//

LogicalResult checkGeneric(linalg::GenericOp op) {
  if (op.getNumDpsInits() == 0)
    return refuse(
        op.getLoc(),
        "this linalg op only asserts, and nothing uses a result of it",
        "use its result, or remove it");
  if (op.getNumReductionLoops() != 0)
    return checkReduction(op);
  for (OpOperand &operand : op->getOpOperands()) {
    AffineMap map = op.getMatchingIndexingMap(&operand);
    if (op.isDpsInit(&operand) ? !map.isPermutation()
                               : !plan::isElementwiseMap(map))
      return refuse(op.getLoc(),
                    llvm::formatv("operand {0} of this linalg op is indexed by "
                                  "{1}",
                                  operand.getOperandNumber(), map),
                    "use only broadcasts and transposes");
  }
  return checkBody(op.getRegion());
}

Exprs emitGenericValues(linalg::GenericOp op, FunctionLowering &lowering,
                        ArrayRef<Expr> tiles, ValueRange wanted, Coords loops,
                        Expr mask) {
  Exprs arguments(tiles);
  for (auto [operand, tile] : llvm::zip_equal(op->getOpOperands(), arguments))
    if (op.isScalar(&operand))
      tile = lowering.scalar(operand.get());
  return emitBodyAt(lowering.run(), op.getRegion(), arguments, wanted,
                    {loops, mask,
                     [&](Value value) { return lowering.buffer(value); },
                     [&](Value value) { return lowering.scalar(value); }});
}

GenericCall::GenericCall(linalg::GenericOp op, FunctionLowering &lowering,
                         function_ref<Buffer(Value)> bufferOf)
    : op(op), lowering(lowering), loops(op.getNumLoops()) {
  for (OpOperand &operand : op->getOpOperands())
    operands.push_back(op.isScalar(&operand) ? Buffer()
                                             : bufferOf(operand.get()));
  SmallVector<AffineMap> maps = op.getIndexingMapsArray();
  auto takeSizes = [&](size_t operand) {
    for (auto [expr, size] :
         llvm::zip_equal(maps[operand].getResults(), operands[operand].sizes))
      if (auto loop = dyn_cast<AffineDimExpr>(expr);
          loop && !loops[loop.getPosition()])
        loops[loop.getPosition()] = size;
  };
  takeSizes(op.getNumDpsInputs());
  llvm::for_each(llvm::seq(operands.size()), takeSizes);
  for (auto [type, buffer, map] :
       llvm::zip_equal(op->getOperandTypes(), operands, maps))
    requireOperandSizes(buffer, map, loops,
                        llvm::formatv("the {0} operand of {1}", type,
                                      op.getNumReductionLoops() == 0
                                          ? "an elementwise op"
                                          : "a reduction"));
}

Exprs GenericCall::resultSizes(OpResult result) const {
  Exprs sizes = applyMap(
      linalg::GenericOp(op).getIndexingMapMatchingResult(result), loops);
  for (Expr &size : sizes)
    size = size ? size : lowering.run().i64(1);
  return sizes;
}

Expr GenericCall::emitAt(Coords points, Expr mask, Value wanted) const {
  linalg::GenericOp generic = op;
  bool reduces = generic.getNumReductionLoops() != 0;
  Exprs tiles(operands.size());
  for (auto [operand, buffer, tile] :
       llvm::zip_equal(generic->getOpOperands(), operands, tiles))
    if (buffer.pointer && generic.payloadUsesValueFromOperand(&operand) &&
        !(reduces && generic.isDpsInit(&operand)))
      tile = loadValues(
          lowering.run(), buffer,
          applyMap(generic.getMatchingIndexingMap(&operand), points), mask);
  return emitGenericValues(generic, lowering, tiles, wanted, points, mask)
      .front();
}

void GenericCall::emit(OpResult result, const Buffer &target) const {
  linalg::GenericOp generic = op;
  if (generic.getNumReductionLoops() != 0)
    return emitReduction(*this, target);
  AffineMap toLoops =
      inversePermutation(generic.getIndexingMapMatchingResult(result));
  Value yielded =
      generic.getBody()->getTerminator()->getOperand(result.getResultNumber());
  emitMap(lowering.run(), lowering.kernelName("elementwise"), target,
          [&](Coords coords, Expr mask) {
            return emitAt(applyMap(toLoops, coords), mask, yielded);
          });
}

LogicalResult lower(linalg::GenericOp op, FunctionLowering &lowering) {
  if (failed(checkGeneric(op)))
    return failure();
  GenericCall call(op, lowering,
                   [&](Value operand) { return lowering.buffer(operand); });
  for (auto [result, init] :
       llvm::zip_equal(op.getResults(), op.getOutputs())) {
    // Only the sizes of such a fill are read.
    if (isOnlyConstantInit(result))
      lowering.defineAlias(result, lowering.buffer(init));
    else
      call.emit(result,
                lowering.defineResult(result, call.resultSizes(result)));
  }
  return success();
}

} // namespace lowp
