//===- Scalars.cpp - Sizes, checks and arithmetic on the host -------------===//

#include "../Generic/Body.h"
#include "../Ops.h"

using namespace mlir;
using namespace lowp::tile;

namespace lowp {

LogicalResult lower(tensor::DimOp op, FunctionLowering &lowering) {
  Exprs sizes = lowering.buffer(op.getSource()).sizes;
  int64_t axis = lowering.scalar(op.getIndex()).constant().value_or(-1);
  if (axis < 0 || axis >= std::ssize(sizes))
    return emitError(op.getLoc())
           << "tensor.dim needs a constant axis below the tensor's rank, "
           << sizes.size();
  lowering.defineScalar(op, sizes[axis]);
  return success();
}

LogicalResult lower(DimOp op, FunctionLowering &lowering) {
  lowering.defineScalar(op, lowering.buffer(op.getInput()).sizes[op.getAxis()]);
  return success();
}

LogicalResult lower(cf::AssertOp op, FunctionLowering &lowering) {
  require(lowering.scalar(op.getArg()), op.getMsg());
  return success();
}

LogicalResult lower(plan::RequireEqualOp op, FunctionLowering &lowering) {
  requireEqual(lowering.scalar(op.getLhs()), lowering.scalar(op.getRhs()),
               op.getMessage());
  return success();
}

bool isHostArithmetic(Operation *op) {
  auto fitsHost = [](Type type) { return type.isIntOrIndex() || type.isF32(); };
  return isa_and_present<arith::ArithDialect>(op->getDialect()) &&
         !isa<arith::CeilDivSIOp, arith::CeilDivUIOp, arith::FloorDivSIOp,
              arith::RemFOp>(op) &&
         llvm::all_of(op->getOperandTypes(), fitsHost) &&
         llvm::all_of(op->getResultTypes(), fitsHost);
}

LogicalResult lowerHostArithmetic(Operation *op, FunctionLowering &lowering) {
  Exprs operands;
  for (Value operand : op->getOperands())
    operands.push_back(lowering.scalar(operand));
  // The host would trap where a kernel merely gives some value.
  if (isa<arith::DivSIOp, arith::DivUIOp, arith::RemSIOp, arith::RemUIOp>(op))
    require(operands[1] > 0,
            op->getName().getStringRef() +
                " on scalars needs a positive divisor, but has {0}",
            {operands[1]});
  for (auto [result, value] : llvm::zip_equal(
           op->getResults(), emitArithmetic(lowering.run(), op, operands)))
    lowering.defineScalar(result, value);
  return success();
}

} // namespace lowp
