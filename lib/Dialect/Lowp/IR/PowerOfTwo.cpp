//===- PowerOfTwo.cpp - Powers of two by exponent arithmetic --------------===//
//
// A library's pow need not be exact at integers, and may flush 2^-127. The
// rewrites here keep each rounding that the IR writes: a power that overflows
// its type is still infinite, and one that underflows is still 0.
//
//===----------------------------------------------------------------------===//

#include "lowp/Dialect/Lowp/IR/PowerOfTwo.h"

#include "WholeNumbers.h"
#include "lowp/Dialect/Lowp/IR/LowpDialect.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Linalg/Transforms/Transforms.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"

#include <climits>
#include <cmath>

using namespace mlir;
using namespace lowp::whole_numbers;

//===----------------------------------------------------------------------===//
// Divisions by a power
//===----------------------------------------------------------------------===//

/// Whether `op` only bounds or replaces `power` by constant powers of two, 0,
/// infinity or NaN, as the guards around a scale do.
static bool guardsPower(Operation *op, OpOperand &power) {
  auto isPower = [](const APFloat &x) {
    return x.isNaN() || x.isPosZero() || x.isPosInfinity() ||
           x.getExactLog2() != INT_MIN;
  };
  return picksAnOperand(op) &&
         llvm::all_of(op->getOpOperands().drop_front(isa<arith::SelectOp>(op)),
                      [&](OpOperand &other) {
                        if (&other == &power)
                          return true;
                        SmallVector<APFloat> values =
                            constantElements(other.get());
                        return !values.empty() && llvm::all_of(values, isPower);
                      });
}

/// Each comes with the range of its divisor's exponent.
static SmallVector<std::pair<arith::DivFOp, WholeRange>>
findDivisionsBy(Value power, WholeRange exponents) {
  SmallVector<std::pair<arith::DivFOp, WholeRange>> divisions;
  SmallVector<std::pair<Value, WholeRange>> pending = {{power, exponents}};
  while (!pending.empty()) {
    auto [value, range] = pending.pop_back_val();
    if (!hasWideFloats(value.getType()))
      continue;
    for (OpOperand &use : value.getUses()) {
      Operation *user = use.getOwner();
      if (Value copy = copyOfElements(use))
        pending.emplace_back(copy, range);
      else if (roundsToNearest(user))
        pending.emplace_back(user->getResult(0), range);
      else if (guardsPower(user, use))
        pending.emplace_back(user->getResult(0), WholeRange());
      else if (isa<arith::DivFOp>(user) && use.getOperandNumber() == 1)
        divisions.emplace_back(cast<arith::DivFOp>(user), range);
    }
  }
  return divisions;
}

//===----------------------------------------------------------------------===//
// Exponent arithmetic
//===----------------------------------------------------------------------===//

namespace {
/// Builds ops on the floats of `like`, and on integers of the same width.
class ExponentBuilder {
public:
  ExponentBuilder(OpBuilder &builder, Location loc, Value like)
      : b(builder), loc(loc), like(like),
        floatType(cast<FloatType>(getElementTypeOrSelf(like))),
        bitsType(b.getIntegerType(floatType.getWidth())),
        fractionBits(floatType.getFPMantissaWidth() - 1),
        bias(APFloat::semanticsMaxExponent(floatType.getFloatSemantics())) {}

  /// 2^e, rounded to the float type.
  Value power(Value e, WholeRange range) {
    // The first power that rounds to 0, and the first that is infinite.
    int lowest = -bias - fractionBits, highest = bias + 1;
    Value clamped = e;
    if (range.lo < lowest)
      clamped = make<arith::MaxNumFOp>(clamped, real(lowest));
    if (range.hi > highest)
      clamped = make<arith::MinNumFOp>(clamped, real(highest));
    Value field = make<arith::AddIOp>(
        make<arith::FPToSIOp>(shaped(bitsType), clamped), integer(bias));

    // Below field 1, the least normal number is shifted right.
    bool isNormal = range.lo > -bias;
    Value normal = isNormal ? field : make<arith::MaxSIOp>(field, integer(1));
    Value bits = make<arith::ShLIOp>(normal, integer(fractionBits));
    if (!isNormal)
      bits = make<arith::ShRUIOp>(bits, make<arith::SubIOp>(normal, field));
    Value result = make<arith::BitcastOp>(like.getType(), bits);
    if (range.isFinite())
      return result;
    return make<arith::SelectOp>(
        make<arith::CmpFOp>(arith::CmpFPredicate::UNO, e, e), e, result);
  }

  /// x / p, where p is 0, infinite, NaN or 2^e with e in `range`.
  Value divide(Value x, Value p, WholeRange range) {
    if (range.lo <= -bias) {
      // The reciprocal of a subnormal may overflow. Lifting both is exact, and
      // x overflows only where the quotient does.
      Value isSubnormal = make<arith::CmpFOp>(arith::CmpFPredicate::OLT, p,
                                              real(std::ldexp(1, 1 - bias)));
      Value lift = make<arith::SelectOp>(
          isSubnormal, real(std::ldexp(1, fractionBits)), real(1));
      x = make<arith::MulFOp>(x, lift);
      p = make<arith::MulFOp>(p, lift);
    }
    // Infinity's bits minus p's are those of 2 / p. That also swaps 0 with
    // infinity, and takes a NaN to a NaN.
    Value twice =
        make<arith::SubIOp>(integer(int64_t{2 * bias + 1} << fractionBits),
                            make<arith::BitcastOp>(shaped(bitsType), p));
    Value reciprocal = make<arith::MulFOp>(
        make<arith::BitcastOp>(like.getType(), twice), real(0.5));
    return make<arith::MulFOp>(x, reciprocal);
  }

private:
  template <typename Op, typename... Arguments>
  Value make(Arguments... arguments) {
    return Op::create(b, loc, arguments...);
  }

  Type shaped(Type element) {
    auto type = dyn_cast<ShapedType>(like.getType());
    return type ? type.clone(element) : element;
  }

  Value real(double value) { return splat(b.getFloatAttr(floatType, value)); }
  Value integer(int64_t value) {
    return splat(b.getIntegerAttr(bitsType, value));
  }

  Value splat(TypedAttr value) {
    auto type = dyn_cast<ShapedType>(shaped(value.getType()));
    if (!type)
      return make<arith::ConstantOp>(value);
    if (type.hasStaticShape())
      return make<arith::ConstantOp>(
          DenseElementsAttr::get(type, Attribute(value)));
    SmallVector<Value> sizes;
    for (int64_t axis = 0; axis < type.getRank(); ++axis)
      if (type.isDynamicDim(axis))
        sizes.push_back(make<tensor::DimOp>(like, axis));
    return make<tensor::SplatOp>(make<arith::ConstantOp>(value), Type(type),
                                 ValueRange(sizes));
  }

  OpBuilder &b;
  Location loc;
  Value like;
  FloatType floatType;
  IntegerType bitsType;
  int fractionBits;
  int bias;
};
} // namespace

/// The body of a named linalg op follows from its name, so an op that holds
/// `op` becomes a generic one.
static void startReplacing(Operation *op, RewriterBase &rewriter) {
  auto parent = dyn_cast<linalg::LinalgOp>(op->getParentOp());
  if (parent &&
      !isa<linalg::GenericOp, linalg::MapOp, linalg::ReduceOp>(*parent)) {
    rewriter.setInsertionPoint(parent);
    (void)linalg::generalizeNamedOp(rewriter, parent);
  }
  rewriter.setInsertionPoint(op);
}

static LogicalResult expandPowerOfTwo(Operation *op, RewriterBase &rewriter) {
  Value power = op->getResult(0), exponent = op->getOperands().back();
  if (!hasWideFloats(power.getType()))
    return rewriter.notifyMatchFailure(op, "not a wide float");
  if (!isa<math::Exp2Op>(op)) {
    auto base = findWholeRange(op->getOperand(0));
    if (!base || base->lo != 2 || base->hi != 2)
      return rewriter.notifyMatchFailure(op, "the base may not be 2");
  }
  rewriter.setInsertionPoint(op);
  if (isa<math::FPowIOp>(op)) {
    if (getElementTypeOrSelf(exponent).isIndex())
      return rewriter.notifyMatchFailure(op, "the exponent has no fixed width");
    // This rounds only exponents whose power is 0 or infinite.
    exponent = arith::SIToFPOp::create(rewriter, op->getLoc(), power.getType(),
                                       exponent);
  }
  std::optional<WholeRange> range = findWholeRange(exponent);
  if (!range)
    return rewriter.notifyMatchFailure(op, "the exponent may have a fraction");

  for (auto [division, divisors] : findDivisionsBy(power, *range)) {
    startReplacing(division, rewriter);
    ExponentBuilder builder(rewriter, division.getLoc(), division.getRhs());
    rewriter.replaceOp(division, builder.divide(division.getLhs(),
                                                division.getRhs(), divisors));
  }
  startReplacing(op, rewriter);
  ExponentBuilder builder(rewriter, op->getLoc(), exponent);
  rewriter.replaceOp(op, builder.power(exponent, *range));
  return success();
}

template <typename Op>
static LogicalResult canonicalizePower(Op op, PatternRewriter &rewriter) {
  return expandPowerOfTwo(op, rewriter);
}

void lowp::LowpDialect::getCanonicalizationPatterns(
    RewritePatternSet &patterns) const {
  patterns.add(canonicalizePower<math::Exp2Op>)
      .add(canonicalizePower<math::PowFOp>)
      .add(canonicalizePower<math::FPowIOp>);
}

namespace {
struct ExpandPowersOfTwo : PassWrapper<ExpandPowersOfTwo, OperationPass<>> {
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(ExpandPowersOfTwo)

  StringRef getArgument() const override { return "lowp-expand-powers-of-two"; }
  StringRef getDescription() const override {
    return "Makes and applies whole powers of two by exponent arithmetic";
  }
  void getDependentDialects(DialectRegistry &registry) const override {
    registry.insert<arith::ArithDialect, tensor::TensorDialect>();
  }

  void runOnOperation() override {
    SmallVector<Operation *> powers;
    getOperation()->walk([&](Operation *op) {
      if (isa<math::Exp2Op, math::PowFOp, math::FPowIOp>(op))
        powers.push_back(op);
    });
    IRRewriter rewriter(&getContext());
    for (Operation *op : powers)
      (void)expandPowerOfTwo(op, rewriter);
  }
};
} // namespace

std::unique_ptr<Pass> lowp::createExpandPowersOfTwoPass() {
  return std::make_unique<ExpandPowersOfTwo>();
}
