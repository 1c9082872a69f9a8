//===- ScalarOps.cpp - The arith and math ops, one element ----------------===//
//
// Floats are computed in f64 and then rounded. For +, -, *, / and the square
// root that equals one rounding, as f64 has more than twice their types' bits.
//
//===----------------------------------------------------------------------===//

#include "ScalarOps.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/TypeUtilities.h"
#include "llvm/ADT/StringMap.h"

using namespace mlir;
using namespace lowp::reference;

using ScalarKind = ScalarOp::Kind;
using Scalars = const double *;

//===----------------------------------------------------------------------===//
// Floats
//===----------------------------------------------------------------------===//

/// A polynomial in f32 may lose its last four bits, and flush a subnormal
/// result.
static double polynomialError(double, double result) {
  return 0x1p-20 * std::fabs(result) + 0x1p-126;
}

/// exp(t) of a rounded t: an error of t becomes a relative one of the result.
static double powerError(double operand, double result) {
  double exponent = result == 0 ? 0 : std::fabs(std::log(std::fabs(result)));
  return polynomialError(operand, result * (1 + exponent));
}

/// Differences of numbers near 1, and reducing an angle, lose absolute
/// accuracy.
static double cancellationError(double, double result) {
  return 0x1p-20 * (1 + std::fabs(result));
}
static double angleError(double operand, double) {
  return 0x1p-20 * (1 + std::fabs(operand));
}
static double tangentError(double operand, double result) {
  return angleError(operand, result) * (1 + result * result);
}

/// Upstream's arc tangent loses up to seven bits, just below 0.66.
static double arcTangentError(double operand, double result) {
  return polynomialError(operand, 8 * result);
}

/// IEEE 754's minimum: NaN if either is, and -0 is below +0.
static double minimumOf(double a, double b) {
  if (std::isnan(a) || std::isnan(b))
    return kNaN;
  return a < b || (a == b && std::signbit(a)) ? a : b;
}
static double maximumOf(double a, double b) { return -minimumOf(-a, -b); }

/// As above, but a NaN gives way to a number.
static double minimumNumberOf(double a, double b) {
  return minimumOf(std::isnan(a) ? b : a, std::isnan(b) ? a : b);
}

static const llvm::StringMap<ScalarOp> &getFloatOps() {
  auto approximate = [](double (*function)(double),
                        double (*tolerance)(double, double) = polynomialError,
                        ScalarKind kind = ScalarKind::Monotonic) {
    return ScalarOp{[=](Scalars x) { return function(x[0]); }, kind, tolerance};
  };
  static const llvm::StringMap<ScalarOp> ops = {
      {"arith.addf", {[](Scalars x) { return x[0] + x[1]; }}},
      {"arith.subf", {[](Scalars x) { return x[0] - x[1]; }}},
      {"arith.mulf", {[](Scalars x) { return x[0] * x[1]; }}},
      {"arith.divf", {[](Scalars x) { return x[0] / x[1]; }}},
      {"arith.remf",
       {[](Scalars x) { return std::fmod(x[0], x[1]); }, ScalarKind::Erratic}},
      {"arith.negf", {[](Scalars x) { return -x[0]; }}},
      {"arith.minimumf", {[](Scalars x) { return minimumOf(x[0], x[1]); }}},
      {"arith.maximumf", {[](Scalars x) { return maximumOf(x[0], x[1]); }}},
      {"arith.minnumf",
       {[](Scalars x) { return minimumNumberOf(x[0], x[1]); }}},
      {"arith.maxnumf",
       {[](Scalars x) { return -minimumNumberOf(-x[0], -x[1]); }}},
      {"arith.extf", {[](Scalars x) { return x[0]; }}},
      {"arith.truncf", {[](Scalars x) { return x[0]; }}},
      {"arith.select", {[](Scalars x) { return x[0] != 0 ? x[1] : x[2]; }}},
      {"math.absf", {[](Scalars x) { return std::fabs(x[0]); }}},
      {"math.clampf",
       {[](Scalars x) { return maximumOf(minimumOf(x[0], x[2]), x[1]); }}},
      {"math.copysign", {[](Scalars x) { return std::copysign(x[0], x[1]); }}},
      {"math.ceil", {[](Scalars x) { return std::ceil(x[0]); }}},
      {"math.floor", {[](Scalars x) { return std::floor(x[0]); }}},
      {"math.round", {[](Scalars x) { return std::round(x[0]); }}},
      {"math.roundeven", {[](Scalars x) { return std::nearbyint(x[0]); }}},
      {"math.trunc", {[](Scalars x) { return std::trunc(x[0]); }}},
      {"math.sqrt", {[](Scalars x) { return std::sqrt(x[0]); }}},
      {"math.isnan", {[](Scalars x) { return std::isnan(x[0]); }}},
      {"math.isinf", {[](Scalars x) { return std::isinf(x[0]); }}},
      {"math.isfinite", {[](Scalars x) { return std::isfinite(x[0]); }}},
      {"math.rsqrt", approximate([](double x) { return 1 / std::sqrt(x); })},
      {"math.cbrt", approximate(std::cbrt)},
      {"math.exp", approximate(std::exp)},
      {"math.expm1", approximate(std::expm1)},
      {"math.log", approximate(std::log)},
      {"math.log2", approximate(std::log2)},
      {"math.log10", approximate(std::log10)},
      {"math.log1p", approximate(std::log1p)},
      {"math.tanh", approximate(std::tanh)},
      {"math.erf", approximate(std::erf)},
      {"math.erfc", approximate(std::erfc)},
      {"math.asin", approximate(std::asin)},
      {"math.acos", approximate(std::acos)},
      {"math.atan", approximate(std::atan, arcTangentError)},
      {"math.atan2",
       {[](Scalars x) { return std::atan2(x[0], x[1]); }, ScalarKind::Monotonic,
        arcTangentError}},
      {"math.tan", approximate(std::tan, tangentError, ScalarKind::Erratic)},
      {"math.exp2", approximate(std::exp2, powerError)},
      {"math.sinh", approximate(std::sinh, cancellationError)},
      {"math.cosh", approximate(std::cosh, cancellationError)},
      {"math.sin", approximate(std::sin, angleError, ScalarKind::Wave)},
      {"math.cos", approximate(std::cos, angleError, ScalarKind::Wave)},
      {"math.powf",
       {[](Scalars x) { return std::pow(x[0], x[1]); }, ScalarKind::Monotonic,
        powerError}},
      {"math.fpowi",
       {[](Scalars x) { return std::pow(x[0], x[1]); }, ScalarKind::Monotonic,
        powerError}},
  };
  return ops;
}

static APFloat toAPFloat(double value, Type type) {
  APFloat result(value);
  bool losesInfo = false;
  result.convert(cast<FloatType>(type).getFloatSemantics(),
                 APFloat::rmNearestTiesToEven, &losesInfo);
  return result;
}

//===----------------------------------------------------------------------===//
// Integers
//===----------------------------------------------------------------------===//

static APInt toAPInt(double value, Type type) {
  return APInt(64, static_cast<int64_t>(value), /*isSigned=*/true)
      .trunc(getIntegerWidth(type));
}

static APInt toBits(double value, Type type) {
  if (!isa<FloatType>(type))
    return toAPInt(value, type);
  unsigned width = type.getIntOrFloatBitWidth();
  if (isByteFloat(type))
    return {width, FloatFormat::of(type).encode(value, width)};
  return toAPFloat(value, type).bitcastToAPInt();
}

using IntegerFunction = std::optional<APInt> (*)(const APInt &, const APInt &);

static IntegerFunction lookupIntegerFunction(StringRef name) {
  using Int = const APInt &;
  using Result = std::optional<APInt>;
  using Rounding = APInt::Rounding;
  static constexpr auto kDivide = [](Int a, Int b, Rounding rounding) {
    return b.isZero() ? Result() : llvm::APIntOps::RoundingSDiv(a, b, rounding);
  };
  static const llvm::StringMap<IntegerFunction> functions = {
      {"arith.addi", [](Int a, Int b) -> Result { return a + b; }},
      {"arith.subi", [](Int a, Int b) -> Result { return a - b; }},
      {"arith.muli", [](Int a, Int b) -> Result { return a * b; }},
      {"arith.andi", [](Int a, Int b) -> Result { return a & b; }},
      {"arith.ori", [](Int a, Int b) -> Result { return a | b; }},
      {"arith.xori", [](Int a, Int b) -> Result { return a ^ b; }},
      {"arith.shli", [](Int a, Int b) -> Result { return a.shl(b); }},
      {"arith.shrsi", [](Int a, Int b) -> Result { return a.ashr(b); }},
      {"arith.shrui", [](Int a, Int b) -> Result { return a.lshr(b); }},
      {"arith.minsi", [](Int a, Int b) -> Result { return a.slt(b) ? a : b; }},
      {"arith.maxsi", [](Int a, Int b) -> Result { return a.sgt(b) ? a : b; }},
      {"arith.minui", [](Int a, Int b) -> Result { return a.ult(b) ? a : b; }},
      {"arith.maxui", [](Int a, Int b) -> Result { return a.ugt(b) ? a : b; }},
      {"arith.divsi",
       [](Int a, Int b) { return kDivide(a, b, Rounding::TOWARD_ZERO); }},
      {"arith.floordivsi",
       [](Int a, Int b) { return kDivide(a, b, Rounding::DOWN); }},
      {"arith.ceildivsi",
       [](Int a, Int b) { return kDivide(a, b, Rounding::UP); }},
      {"arith.divui",
       [](Int a, Int b) { return b.isZero() ? Result() : a.udiv(b); }},
      {"arith.ceildivui",
       [](Int a, Int b) {
         return b.isZero() ? Result()
                           : llvm::APIntOps::RoundingUDiv(a, b, Rounding::UP);
       }},
      {"arith.remsi",
       [](Int a, Int b) { return b.isZero() ? Result() : a.srem(b); }},
      {"arith.remui",
       [](Int a, Int b) { return b.isZero() ? Result() : a.urem(b); }},
  };
  return functions.lookup(name);
}

/// The ops that convert to or from an integer.
static std::optional<ScalarOp> lookupCast(Operation *op, Type from, Type to) {
  bool toUnsigned = holdsUnsigned(to);
  if (isa<arith::ExtSIOp, arith::ExtUIOp, arith::TruncIOp, arith::IndexCastOp,
          arith::IndexCastUIOp>(op)) {
    bool signExtends = isa<arith::ExtSIOp, arith::IndexCastOp>(op);
    return ScalarOp{
        [=](Scalars x) {
          APInt bits = toAPInt(x[0], from);
          unsigned width = getIntegerWidth(to);
          return toExactDouble(signExtends ? bits.sextOrTrunc(width)
                                           : bits.zextOrTrunc(width),
                               toUnsigned);
        },
        isa<arith::ExtSIOp>(op) ? ScalarKind::Monotonic : ScalarKind::Erratic};
  }
  if (isa<arith::SIToFPOp, arith::UIToFPOp>(op)) {
    bool isUnsigned = isa<arith::UIToFPOp>(op);
    return ScalarOp{[=](Scalars x) {
                      return toAPInt(x[0], from).roundToDouble(!isUnsigned);
                    },
                    isUnsigned ? ScalarKind::Erratic : ScalarKind::Monotonic};
  }
  if (isa<arith::FPToSIOp, arith::FPToUIOp>(op)) {
    // Out of range the result is poison, which a select may yet discard. This
    // saturates, and turns NaN into 0.
    bool isUnsigned = isa<arith::FPToUIOp>(op);
    return ScalarOp{[=](Scalars x) {
                      APSInt bits(getIntegerWidth(to), isUnsigned);
                      bool isExact = false;
                      APFloat(x[0]).convertToInteger(
                          bits, APFloat::rmTowardZero, &isExact);
                      return toExactDouble(bits, toUnsigned);
                    },
                    isUnsigned ? ScalarKind::Erratic : ScalarKind::Monotonic};
  }
  if (isa<arith::BitcastOp, tensor::BitcastOp>(op))
    return ScalarOp{
        [=](Scalars x) {
          APInt bits = toBits(x[0], from);
          if (isByteFloat(to))
            return FloatFormat::of(to).decode(bits.getZExtValue(),
                                              bits.getBitWidth());
          if (auto type = dyn_cast<FloatType>(to))
            return APFloat(type.getFloatSemantics(), bits).convertToDouble();
          return toExactDouble(bits, toUnsigned);
        },
        ScalarKind::Erratic};
  return std::nullopt;
}

std::optional<ScalarOp> lowp::reference::lookupScalarOp(Operation *op) {
  if (op->getNumOperands() == 0 || op->getNumResults() != 1)
    return std::nullopt;
  if (auto truncate = dyn_cast<arith::TruncFOp>(op))
    if (truncate.getRoundingmode().value_or(
            arith::RoundingMode::to_nearest_even) !=
        arith::RoundingMode::to_nearest_even)
      return std::nullopt;
  StringRef name = op->getName().getStringRef();
  if (auto found = getFloatOps().find(name); found != getFloatOps().end())
    return found->second;

  Type from = getElementTypeOrSelf(op->getOperand(0));
  Type to = getElementTypeOrSelf(op->getResult(0));
  if (IntegerFunction function = lookupIntegerFunction(name))
    return ScalarOp{
        [=](Scalars x) {
          std::optional<APInt> bits =
              function(toAPInt(x[0], to), toAPInt(x[1], to));
          return bits ? toExactDouble(*bits, holdsUnsigned(to)) : kNaN;
        },
        isa<arith::MinSIOp, arith::MaxSIOp>(op) ? ScalarKind::Monotonic
                                                : ScalarKind::Erratic};
  if (isa<math::AbsIOp>(op))
    return ScalarOp{[=](Scalars x) {
                      return toExactDouble(toAPInt(x[0], to).abs(),
                                           holdsUnsigned(to));
                    },
                    ScalarKind::Erratic};
  if (isa<math::FmaOp>(op))
    return ScalarOp{[=](Scalars x) {
      APFloat result = toAPFloat(x[0], to);
      result.fusedMultiplyAdd(toAPFloat(x[1], to), toAPFloat(x[2], to),
                              APFloat::rmNearestTiesToEven);
      return result.convertToDouble();
    }};
  if (auto compare = dyn_cast<arith::CmpFOp>(op))
    return ScalarOp{[predicate = compare.getPredicate()](Scalars x) {
                      return arith::applyCmpPredicate(predicate, APFloat(x[0]),
                                                      APFloat(x[1]));
                    },
                    ScalarKind::Comparison};
  if (auto compare = dyn_cast<arith::CmpIOp>(op))
    return ScalarOp{[from, predicate = compare.getPredicate()](Scalars x) {
                      return arith::applyCmpPredicate(
                          predicate, toAPInt(x[0], from), toAPInt(x[1], from));
                    },
                    ScalarKind::Erratic};
  return lookupCast(op, from, to);
}
