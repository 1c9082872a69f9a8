//===- Functions.cpp - Elementary functions on all of f32 -----------------===//
//
// Upstream's polynomials are good in the middle of their range. Outside it,
// exp and log flush subnormals, sin(1e11) is 1e35, cbrt(inf) is NaN, and so is
// any power of a negative base. The forms here keep them in that middle.
//
//===----------------------------------------------------------------------===//

#include "Functions.h"

#include "lowp/Dialect/Tile/IR/Builder.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/IR/Matchers.h"
#include "llvm/ADT/TypeSwitch.h"

#include <cmath>
#include <numbers>

using namespace mlir;

namespace lowp {

using tile::Expr;

template <typename Op, typename... Rest>
static Expr apply(Expr x, Rest... rest) {
  tile::Builder &b = x.getBuilder();
  return b(Op::create(b, Value(x), Value(rest)...));
}

/// A constant of the type of `x`.
static Expr like(Expr x, double value) {
  return x.getBuilder().real(x.type(), value);
}

static Expr widened(Expr x) { return x.to(x.getBuilder().getF64Type()); }
static Expr magnitude(Expr x) { return apply<math::AbsFOp>(x); }
static Expr nearestInteger(Expr x) { return apply<math::RoundEvenOp>(x); }
static Expr withSign(Expr x, Expr sign) {
  return apply<math::CopySignOp>(x, sign);
}

//===----------------------------------------------------------------------===//
// Exponentials and logarithms
//===----------------------------------------------------------------------===//

static Expr emitExp(Expr x) {
  Expr low = x < -80;
  return apply<math::ExpOp>(select(low, x + 32, x)) *
         select(low, like(x, std::exp(-32.0)), like(x, 1));
}

/// Takes an f32 or an f64, and is exact at integers.
static Expr emitExp2(Expr x) {
  x = min(max(x, -160), 160);
  Expr whole = nearestInteger(x);
  Expr result =
      apply<math::ExpOp>(((x - whole) * like(x, std::numbers::ln2)).f32());
  // Each half of the exponent makes a normal f32.
  Expr biased = select(equal(x, x), whole, like(x, 0)).i32() + 2 * int64_t{127};
  Expr half = biased >> 1;
  for (Expr exponent : {half, biased - half})
    result = result * (exponent << 23).bitcast(result.type());
  return result;
}

/// `ofTwo` is the logarithm of 2 in the base of `LogOp`.
template <typename LogOp>
static Expr emitLog(Expr x, double ofTwo) {
  Expr subnormal = x < like(x, 0x1p-126);
  return apply<LogOp>(select(subnormal, x * (1 << 24), x)) -
         select(subnormal, like(x, 24 * ofTwo), like(x, 0));
}

/// The base-2 logarithm of a non-negative f32, as an f64 that is good to 2^-38.
static Expr emitWideLog2(Expr narrow) {
  tile::Builder &b = narrow.getBuilder();
  // x = m * 2^exponent, with m from 1 / sqrt(2) to sqrt(2).
  Expr x = widened(narrow), bits = x.bitcast(b.getI64Type());
  Expr scaled = (x * like(x, std::numbers::sqrt2)).bitcast(bits.type());
  Expr exponent = (scaled >> 52) - 1023;
  Expr m = (bits - (exponent << 52)).bitcast(x.type());
  // log(m) = 2 atanh(s) = 2 (s + s^3 / 3 + ...).
  Expr s = (m - 1) / (m + 1), square = s * s, series = like(x, 0);
  for (int power = 13; power > 0; power -= 2)
    series =
        multiplyAdd(series, square, like(x, 2 * std::numbers::log2e / power));
  Expr finite = multiplyAdd(s, series, exponent.i32().to(x.type()));
  return select(equal(x, 0), like(x, -INFINITY),
                select(x < like(x, INFINITY), finite, x));
}

/// C's `pow`, of an f32 base and an f64 exponent.
static Expr emitPow(Expr x, Expr y) {
  // The usual constants need no logarithm, and so no f64.
  APFloat known(0.0);
  if (matchPattern(Value(y), m_ConstantFloat(&known))) {
    if (known.isExactlyValue(2))
      return x * x;
    if (known.isExactlyValue(3))
      return x * x * x;
  }
  Expr size = magnitude(x), infinity = like(x, INFINITY), one = like(x, 1);
  Expr result = select(equal(size, 1) & equal(y, y), one,
                       emitExp2(y * emitWideLog2(size)));
  Expr whole = equal(y, nearestInteger(y)), half = y * like(y, 0.5);
  Expr odd = whole & notEqual(half, nearestInteger(half));
  result = select(odd, withSign(result, x), result);
  result = select((x < 0) & (size < infinity) & ~whole, like(x, NAN), result);
  return select(equal(y, 0) | equal(x, 1), one, result);
}

static Expr emitCbrt(Expr x) {
  Expr log = emitWideLog2(magnitude(x));
  return withSign(emitExp2(log * like(log, 1.0 / 3)), x);
}

/// exp(|x|) / 2, which is still finite where exp(|x|) has just overflowed.
static Expr emitHalfExp(Expr x) {
  Expr root = apply<math::ExpOp>(magnitude(x) * like(x, 0.5));
  return root * like(x, 0.5) * root;
}

static Expr emitSinh(Expr x) {
  Expr e = apply<math::ExpM1Op>(magnitude(x));
  Expr small = (e + e / (e + 1)) * like(x, 0.5);
  return withSign(select(magnitude(x) < 10, small, emitHalfExp(x)), x);
}

static Expr emitCosh(Expr x) {
  Expr half = emitHalfExp(x);
  return half + like(x, 0.25) / half;
}

//===----------------------------------------------------------------------===//
// Trigonometry
//===----------------------------------------------------------------------===//

/// `x / 2 pi` less its nearest integer, as an f64.
static Expr emitTurns(Expr narrow) {
  // 1 / 2 pi in base 2^29, so that each product with an f32 is exact in f64.
  constexpr int kDigitBits = 29;
  constexpr std::array kDigits = {0x517cc1b, 0xe4e4415, 0x53f84ea, 0x1f47d4d3,
                                  0xee06db1, 0x95993c4, 0x72083fc};
  Expr x = widened(narrow), turns = like(x, 0);
  int exponent = 0;
  for (int digit : kDigits) {
    exponent -= kDigitBits;
    Expr term = x * like(x, std::ldexp(digit, exponent));
    turns = turns + (term - nearestInteger(term));
    turns = turns - nearestInteger(turns);
  }
  return turns;
}

/// The sine of at most a quarter turn either way, by its Taylor series.
static Expr emitQuarterSine(Expr turns) {
  Expr x = (turns * like(turns, 2 * std::numbers::pi)).f32();
  Expr square = x * x, series = like(x, 0);
  for (int power = 13; power > 1; power -= 2)
    series = multiplyAdd(
        series, square,
        like(x, (power % 4 == 1 ? 1 : -1) / std::tgamma(power + 1)));
  return min(max(multiplyAdd(series * square, x, x), -1), 1);
}

static Expr emitSin(Expr x) {
  Expr turns = emitTurns(x);
  Expr mirrored = withSign(like(turns, 0.5), turns) - turns;
  Expr near = select(magnitude(turns) > like(turns, 0.25), mirrored, turns);
  return select(equal(x, 0), x, emitQuarterSine(near));
}

static Expr emitCos(Expr x) {
  Expr turns = emitTurns(x);
  return emitQuarterSine(like(turns, 0.25) - magnitude(turns));
}

static Expr emitAtan2(Expr y, Expr x) {
  Expr rise = magnitude(y), run = magnitude(x);
  // Two zeros or two infinities have no quotient, but do have an angle.
  Expr slope =
      select(equal(rise, run), select(equal(rise, 0), like(x, 0), like(x, 1)),
             min(rise, run) / max(rise, run));
  Expr angle = apply<math::AtanOp>(slope);
  angle = select(rise > run, like(x, std::numbers::pi / 2) - angle, angle);
  Expr left = withSign(like(x, 1), x) < 0;
  return withSign(select(left, like(x, std::numbers::pi) - angle, angle), y);
}

//===----------------------------------------------------------------------===//
// Entry points
//===----------------------------------------------------------------------===//

Value convertToBF16(Operation *op) {
  tile::Builder b(op->getLoc(), OpBuilder(op));
  bool isSigned = isa<arith::SIToFPOp>(op);
  auto toF32 = [&](Expr x) {
    return isSigned ? x.f32() : x.unsignedTo(b.getF32Type());
  };
  Expr x = b(op->getOperand(0)), size = magnitude(toF32(x));
  // From 2^power up, the bits far below bf16's last become one that says if any
  // was set. An f32 then holds the number exactly, for the next 14 powers.
  int width = static_cast<int>(tile::elementBits(x.type()));
  for (int power = 24; power < width; power += 14) {
    int64_t low = (int64_t{1} << (power - 10)) - 1;
    x = select(size < like(size, std::ldexp(1, power)), x,
               (x | ((x & low) + low)) & ~low);
  }
  return toF32(x).to(b.getBF16Type());
}

Value reduceToCoreMath(Operation *op) {
  if (op->getNumOperands() == 0)
    return {};
  tile::Builder b(op->getLoc(), OpBuilder(op));
  Expr x = b(op->getOperand(0));
  // Upstream's expansion of this op swaps its two limits.
  if (auto clamp = dyn_cast<math::ClampFOp>(op))
    return max(min(x, b(clamp.getMax())), b(clamp.getMin()));
  if (isa<math::IsInfOp>(op))
    return equal(magnitude(x), like(x, INFINITY));
  if (!x.element().isF32())
    return {};
  using std::numbers::ln2, std::numbers::log10e;
  return llvm::TypeSwitch<Operation *, Expr>(op)
      .Case([&](math::ExpOp) { return emitExp(x); })
      .Case([&](math::Exp2Op) { return emitExp2(x); })
      .Case([&](math::LogOp) { return emitLog<math::LogOp>(x, ln2); })
      .Case([&](math::Log2Op) { return emitLog<math::Log2Op>(x, 1); })
      .Case([&](math::Log10Op) {
        return emitLog<math::LogOp>(x, ln2) * like(x, log10e);
      })
      .Case<math::PowFOp, math::FPowIOp>(
          [&](auto power) { return emitPow(x, widened(b(power.getRhs()))); })
      .Case([&](math::CbrtOp) { return emitCbrt(x); })
      .Case([&](math::SinhOp) { return emitSinh(x); })
      .Case([&](math::CoshOp) { return emitCosh(x); })
      .Case([&](math::SinOp) { return emitSin(x); })
      .Case([&](math::CosOp) { return emitCos(x); })
      .Case(
          [&](math::Atan2Op angle) { return emitAtan2(x, b(angle.getRhs())); })
      .Case([&](math::TanOp) { return emitSin(x) / emitCos(x); })
      .Default([](Operation *) { return Expr(); });
}

} // namespace lowp
