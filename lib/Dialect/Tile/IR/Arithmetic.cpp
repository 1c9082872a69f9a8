//===- Arithmetic.cpp - What several back ends compute alike --------------===//

#include "lowp/Dialect/Tile/IR/Arithmetic.h"

#include "mlir/Dialect/Arith/IR/Arith.h"

using namespace mlir;

namespace lowp::tile {

Expr combineBy(Combiner combiner, Expr lhs, Expr rhs) {
  switch (combiner) {
  case Combiner::Add:
    return lhs + rhs;
  case Combiner::Max:
    return max(lhs, rhs);
  case Combiner::Min:
    return min(lhs, rhs);
  }
  llvm_unreachable("all combiners are handled");
}

Expr roundToOdd(Expr nearest, Expr error) {
  Builder &b = nearest.getBuilder();
  Expr bits = nearest.bitcast(b.getIntegerType(elementBits(nearest.type())));
  Expr grows = select(bits < 0, error < 0, error > 0);
  Expr shrinks = select(bits < 0, error > 0, error < 0);
  return select(shrinks, (bits - 1) | 1, select(grows, bits | 1, bits))
      .bitcast(nearest.element());
}

Expr multiplyAddToOdd(Expr lhs, Expr rhs, Expr addend) {
  // The product is exact in f64, and so is the error of the sum.
  Type f64 = lhs.getBuilder().getF64Type();
  Expr product = lhs.to(f64) * rhs.to(f64);
  addend = addend.to(f64);
  Expr sum = product + addend, taken = sum - product;
  return roundToOdd(sum, (product - (sum - taken)) + (addend - taken));
}

void guardDivisor(Builder &b, Operation *op) {
  bool isSigned = isa<arith::DivSIOp, arith::RemSIOp, arith::CeilDivSIOp,
                      arith::FloorDivSIOp>(op);
  if (!isSigned && !isa<arith::DivUIOp, arith::RemUIOp, arith::CeilDivUIOp>(op))
    return;
  Expr dividend = b(op->getOperand(0)), divisor = b(op->getOperand(1));
  Expr traps = equal(divisor, 0);
  if (isSigned)
    traps =
        traps | (equal(divisor, -1) &
                 equal(dividend, llvm::minIntN(elementBits(divisor.type()))));
  op->setOperand(1, select(traps, b.integer(divisor.type(), 1), divisor));
}

} // namespace lowp::tile
