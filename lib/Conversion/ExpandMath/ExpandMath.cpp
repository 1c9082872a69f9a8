//===- ExpandMath.cpp - Math ops without a device library -----------------===//

#include "lowp/Conversion/ExpandMath.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/Math/Transforms/Passes.h"
#include "mlir/Transforms/GreedyPatternRewriteDriver.h"

using namespace mlir;

/// Whether LLVM gives `op` its exact meaning with a few PTX instructions.
static bool isNative(Operation *op) {
  // LLVM's remainder is x - trunc(x / y) * y, which is not exact.
  if (isa<arith::RemFOp, arith::ScalingExtFOp, arith::ScalingTruncFOp>(op))
    return false;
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
         isa<Float32Type, Float64Type>(op->getOperand(0).getType());
}

namespace {
/// Computes a 16-bit math op in f32, and rounds once.
struct WidenMath : RewritePattern {
  explicit WidenMath(MLIRContext *context)
      : RewritePattern(MatchAnyOpTypeTag(), /*benefit=*/2, context) {}

  LogicalResult matchAndRewrite(Operation *op,
                                PatternRewriter &rewriter) const override {
    auto isHalf = llvm::IsaPred<Float16Type, BFloat16Type>;
    if (!isa_and_present<math::MathDialect>(op->getDialect()) || isNative(op) ||
        llvm::none_of(op->getOperandTypes(), isHalf))
      return failure();
    ImplicitLocOpBuilder b(op->getLoc(), rewriter);
    Operation *wide = op->clone();
    for (OpOperand &operand : wide->getOpOperands())
      if (isHalf(operand.get().getType()))
        operand.set(arith::ExtFOp::create(b, b.getF32Type(), operand.get()));
    b.insert(wide);
    SmallVector<Value> results;
    for (Value result : wide->getResults()) {
      if (Type narrow = result.getType(); isHalf(narrow)) {
        result.setType(b.getF32Type());
        result = arith::TruncFOp::create(b, narrow, result);
      }
      results.push_back(result);
    }
    rewriter.replaceOp(op, results);
    return success();
  }
};

struct ExpandMath : PassWrapper<ExpandMath, OperationPass<>> {
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(ExpandMath)

  StringRef getArgument() const override { return "lowp-expand-math"; }
  StringRef getDescription() const override {
    return "Expands scalar math ops, so that no kernel calls a library";
  }
  void getDependentDialects(DialectRegistry &registry) const override {
    registry.insert<arith::ArithDialect, math::MathDialect>();
  }

  void runOnOperation() override {
    if (SmallVector<Operation *> ops = findForeign(); !ops.empty()) {
      RewritePatternSet patterns(&getContext());
      patterns.add<WidenMath>(&getContext());
      populateMathPolynomialApproximationPatterns(
          patterns, [](StringRef) { return true; });
      math::populateExpansionPatterns(patterns, {"tan", "exp2", "clampf"});
      // Whatever is left is reported below.
      (void)applyOpPatternsGreedily(
          ops, std::move(patterns),
          GreedyRewriteConfig().setStrictness(
              GreedyRewriteStrictness::ExistingAndNewOps));
    }
    SmallVector<Operation *> left = findForeign();
    if (left.empty())
      return;
    Operation *op = left.front();
    InFlightDiagnostic error = emitError(op->getLoc())
                               << "cannot compile for a GPU: '" << op->getName()
                               << "' on " << op->getOperand(0).getType()
                               << " has no instruction and no expansion";
    error.attachNote() << "write it with other ops on f32, or run it with "
                          "--target ref";
    signalPassFailure();
  }

  SmallVector<Operation *> findForeign() {
    SmallVector<Operation *> ops;
    getOperation()->walk([&](Operation *op) {
      if (!isNative(op))
        ops.push_back(op);
    });
    return ops;
  }
};
} // namespace

std::unique_ptr<Pass> lowp::createExpandMathPass() {
  return std::make_unique<ExpandMath>();
}
