//===- Dequantize.cpp - The kernels of lowp.dequantize --------------------===//

#include "../Ops.h"
#include "Box.h"
#include "Variants.h"

#include "lowp/Dialect/Lowp/IR/ShapeOps.h"

using namespace mlir;
using namespace lowp::tile;

namespace lowp::quantize {

/// The axis along which the codes most likely lie.
static unsigned findCodeAxis(Value qtensor) {
  auto transpose = qtensor.getDefiningOp<TransposeOp>();
  if (!transpose)
    return cast<QTensorType>(qtensor.getType()).getRank() - 1;
  ArrayRef<int64_t> order = transpose.getPermutation();
  return llvm::find(order, findCodeAxis(transpose.getInput())) - order.begin();
}

static void emitDequantize(DequantizeOp op, FunctionLowering &lowering) {
  Builder &b = lowering.run();
  QTensorType type = op.getInput().getType();
  Buffers parts = lowering.buffers(op.getInput());
  const Buffer &codes = parts.front();
  Buffer result = lowering.defineResult(op, codes.sizes);
  auto withScalars = [&](const std::string &name) {
    emitMap(b, name, result, [&](Coords coords, Expr mask) {
      return loadDequantized(b, type, parts, coords, mask).to(result.element);
    });
  };
  if (type.getRank() == 0)
    return withScalars(lowering.kernelName("dequantize"));

  unsigned axis = findCodeAxis(op.getInput());
  int64_t run = longestRun(codes.sizes[axis], codes.bits);
  BoxRequest request{codes.sizes,
                     {{llvm::to_vector(type.getBlock()), axis, run}},
                     /*wholeBlocks=*/false,
                     longestRun(codes.sizes.back(), result.bits)};
  auto withVectors = [&](const std::string &name) {
    Box box(b, request);
    box.launch(name, [&] {
      Expr stored = box.loadCodes(codes, 0);
      BlockNumbers numbers = loadBlockNumbers(
          type, parts, [&](const Buffer &part, ArrayRef<int64_t> block) {
            return box.loadBlocks(part, block, box.layout(0));
          });
      box.storeFloats(
          result, dequantizeCodes(type, stored, numbers).to(result.element));
    });
  };
  emitVariants(allOf({hasVectors(result, request.lastAxis(), request.vector),
                      hasVectors(codes, axis, run)}),
               lowering.kernelName("dequantize"), "lowp.dequantize", codes,
               withVectors, withScalars,
               axis == request.lastAxis() ? Expr() : codes.sizes[axis]);
}

} // namespace lowp::quantize

LogicalResult lowp::lower(DequantizeOp op, FunctionLowering &lowering) {
  quantize::emitDequantize(op, lowering);
  return success();
}
