//===- ExpandMath.cpp - Math ops without a device library -----------------===//

#include "lowp/Conversion/ExpandMath.h"

#include "Functions.h"
#include "lowp/Dialect/Tile/IR/Builder.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/Math/Transforms/Passes.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "mlir/Transforms/GreedyPatternRewriteDriver.h"

using namespace mlir;

/// Whether LLVM gives `op` its exact meaning with a few instructions.
static bool isNative(Operation *op) {
  // LLVM's remainder is x - trunc(x / y) * y, which is not exact.
  if (isa<arith::RemFOp, arith::ScalingExtFOp, arith::ScalingTruncFOp>(op))
    return false;
  // Before sm_90, LLVM rounds these to f32 and then again to bf16.
  if (isa<arith::SIToFPOp, arith::UIToFPOp>(op))
    return !getElementTypeOrSelf(op->getResult(0)).isBF16() ||
           lowp::tile::elementBits(op->getOperand(0).getType()) <= 16;
  if (auto truncate = dyn_cast<arith::TruncFOp>(op))
    return !truncate.getRoundingmode();
  if (!isa_and_present<math::MathDialect>(op->getDialect()) ||
      isa<math::AbsFOp, math::AbsIOp, math::CopySignOp, math::FmaOp,
          math::CountLeadingZerosOp, math::CountTrailingZerosOp, math::CtPopOp>(
          op))
    return true;
  return isa<math::CeilOp, math::FloorOp, math::RoundOp, math::RoundEvenOp,
             math::TruncOp, math::SqrtOp, math::RsqrtOp, math::IsNaNOp,
             math::IsFiniteOp>(op) &&
         isa<Float32Type, Float64Type>(getElementTypeOrSelf(op->getOperand(0)));
}

static SmallVector<Operation *> findForeign(Operation *root) {
  SmallVector<Operation *> ops;
  root->walk([&](Operation *op) {
    if (!isNative(op))
      ops.push_back(op);
  });
  return ops;
}

/// Makes a 16-bit math op compute in f32, and round once.
static void widenToF32(Operation *op) {
  auto isHalf = [](Type type) {
    return isa<Float16Type, BFloat16Type>(getElementTypeOrSelf(type));
  };
  lowp::tile::Builder b(op->getLoc(), OpBuilder(op));
  for (OpOperand &operand : op->getOpOperands())
    if (isHalf(operand.get().getType()))
      operand.set(b(operand.get()).f32());
  b.setInsertionPointAfter(op);
  for (Value result : op->getResults())
    if (Type narrow = result.getType(); isHalf(narrow)) {
      result.setType(lowp::tile::withElement(narrow, b.getF32Type()));
      auto rounded = arith::TruncFOp::create(b, narrow, result);
      result.replaceAllUsesExcept(rounded, rounded);
    }
}

static void applyPolynomials(Operation *root) {
  RewritePatternSet patterns(root->getContext());
  populateMathPolynomialApproximationPatterns(patterns,
                                              [](StringRef) { return true; });
  // The rest of the kernel stays as it is. The caller reports what is left.
  (void)applyOpPatternsGreedily(
      findForeign(root), std::move(patterns),
      GreedyRewriteConfig().setStrictness(
          GreedyRewriteStrictness::ExistingAndNewOps));
}

namespace {
struct ExpandMath : PassWrapper<ExpandMath, OperationPass<>> {
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(ExpandMath)

  StringRef getArgument() const override { return "lowp-expand-math"; }
  StringRef getDescription() const override {
    return "Expands math ops, so that no kernel calls a library";
  }
  void getDependentDialects(DialectRegistry &registry) const override {
    registry.insert<arith::ArithDialect, math::MathDialect,
                    vector::VectorDialect>();
  }

  void runOnOperation() override {
    SmallVector<Operation *> ops = findForeign(getOperation());
    if (ops.empty())
      return;
    for (Operation *op : ops) {
      Value reduced;
      if (isa<arith::SIToFPOp, arith::UIToFPOp>(op)) {
        reduced = lowp::convertToBF16(op);
      } else if (isa<math::MathDialect>(op->getDialect())) {
        widenToF32(op);
        reduced = lowp::reduceToCoreMath(op);
      }
      if (reduced) {
        op->getResult(0).replaceAllUsesWith(reduced);
        op->erase();
      }
    }
    applyPolynomials(getOperation());

    SmallVector<Operation *> left = findForeign(getOperation());
    if (left.empty())
      return;
    Operation *op = left.front();
    InFlightDiagnostic error = emitError(op->getLoc())
                               << "cannot compile to a kernel: '"
                               << op->getName() << "' on "
                               << getElementTypeOrSelf(op->getOperand(0))
                               << " has no instruction and no expansion";
    error.attachNote() << "write it with other ops on f32, or run it with "
                          "--target ref";
    signalPassFailure();
  }
};
} // namespace

std::unique_ptr<Pass> lowp::createExpandMathPass() {
  return std::make_unique<ExpandMath>();
}
