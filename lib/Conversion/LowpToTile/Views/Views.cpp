//===- Views.cpp - Other names for a tensor, and what shape ops share -----===//

#include "Views.h"

#include "../Common/Blocks.h"
#include "../Common/Diagnostics.h"
#include "../Ops.h"

using namespace mlir;
using namespace lowp::tile;

namespace lowp {

//===----------------------------------------------------------------------===//
// Aliases
//===----------------------------------------------------------------------===//

LogicalResult lower(tensor::CastOp op, FunctionLowering &lowering) {
  lowering.defineAlias(op, lowering.buffer(op.getSource()));
  return success();
}

LogicalResult lower(tensor::BitcastOp op, FunctionLowering &lowering) {
  Buffer source = lowering.buffer(op.getSource()), view = source;
  view.element = op.getType().getElementType();
  Builder &b = lowering.run();
  // A 4-bit zero point has a byte to itself, which is extended by its sign.
  view.bits = plainBits(view.element);
  defineViewOrCopy(lowering, op, view, b.i1(source.bits == view.bits),
                   "bitcast", "its elements are packed",
                   [&](Coords coords, Expr mask) {
                     return loadValues(b, source, coords, mask);
                   });
  return success();
}

LogicalResult lower(AssembleOp op, FunctionLowering &lowering) {
  Buffers parts;
  for (Value part : op.getParts())
    parts.push_back(lowering.buffer(part));
  requireBlockCounts(op.getType(), parts, "lowp.assemble");
  for (const Buffer &part : parts)
    lowering.defineAlias(op, part);
  return success();
}

LogicalResult lower(DisassembleOp op, FunctionLowering &lowering) {
  for (auto [result, part] :
       llvm::zip_equal(op.getParts(), lowering.buffers(op.getInput())))
    lowering.defineAlias(result, part);
  return success();
}

//===----------------------------------------------------------------------===//
// What the shape ops share
//===----------------------------------------------------------------------===//

bool isReturned(Value value) {
  return llvm::any_of(value.getUsers(), llvm::IsaPred<func::ReturnOp>);
}

Exprs hostIntegers(ArrayRef<OpFoldResult> list, FunctionLowering &lowering) {
  return llvm::map_to_vector(list, [&](OpFoldResult entry) {
    std::optional<int64_t> known = getConstantIntValue(entry);
    return known ? lowering.run().i64(*known)
                 : lowering.scalar(cast<Value>(entry));
  });
}

void defineViewOrCopy(FunctionLowering &lowering, Value value, Buffer view,
                      Expr fits, StringRef job, StringRef condition,
                      function_ref<Expr(Coords, Expr)> compute) {
  Builder &b = lowering.run();
  if (fits.constant() == 1)
    return lowering.defineAlias(value, view);
  // The caller's buffer takes a copy in any case.
  if (isReturned(value))
    return emitMap(b, lowering.kernelName(job),
                   lowering.defineResult(value, view.sizes), compute);
  auto copy = [&] {
    noteSlowPath(
        b, "a " + job +
               " is copied, which costs a launch; it is read in place if " +
               condition);
    Buffer target = lowering.allocate(view.element, view.bits, view.sizes);
    emitMap(b, lowering.kernelName(job), target, compute);
    return target;
  };
  lowering.defineAlias(value,
                       chooseMemory(view, fits, [&] { return view; }, copy));
}

} // namespace lowp
