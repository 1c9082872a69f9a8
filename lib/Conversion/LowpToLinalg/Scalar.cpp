//===- Scalar.cpp - Scalar arith ops, written as expressions --------------===//

#include "Scalar.h"

#include "mlir/Dialect/Math/IR/Math.h"

using namespace mlir;

namespace lowp::to_linalg {

Scalar Scalar::real(Builder &b, Type type, double number) {
  return {b, arith::ConstantOp::create(b, b.getFloatAttr(type, number))};
}

Scalar Scalar::integer(Builder &b, Type type, int64_t number) {
  unsigned width = type.isIndex() ? 64 : type.getIntOrFloatBitWidth();
  APInt bits = APInt(64, number, /*isSigned=*/true).trunc(width);
  return {b, arith::ConstantOp::create(b, b.getIntegerAttr(type, bits))};
}

Scalar Scalar::index(Builder &b, int64_t number) {
  return integer(b, b.getIndexType(), number);
}

Scalar Scalar::zero(Builder &b, Type type) {
  return {b, arith::ConstantOp::create(b, b.getZeroAttr(type))};
}

Scalar Scalar::like(Operand number) const {
  if (number.scalar)
    return number.scalar;
  return isa<FloatType>(type()) ? real(*b, type(), number.real)
                                : integer(*b, type(), number.whole);
}

Scalar Scalar::to(Type result) const {
  if (result == type())
    return *this;
  if (result.isIndex() || type().isIndex())
    return {*b, arith::IndexCastOp::create(*b, result, value)};
  bool fromFloat = isa<FloatType>(type()), toFloat = isa<FloatType>(result);
  bool widens = result.getIntOrFloatBitWidth() > type().getIntOrFloatBitWidth();
  bool isUnsigned = type().isUnsignedInteger();
  if (fromFloat && toFloat && widens)
    return {*b, arith::ExtFOp::create(*b, result, value)};
  if (fromFloat && toFloat)
    return {*b, arith::TruncFOp::create(*b, result, value)};
  if (fromFloat && result.isUnsignedInteger())
    return {*b, arith::FPToUIOp::create(*b, result, value)};
  if (fromFloat)
    return {*b, arith::FPToSIOp::create(*b, result, value)};
  if (toFloat && isUnsigned)
    return {*b, arith::UIToFPOp::create(*b, result, value)};
  if (toFloat)
    return {*b, arith::SIToFPOp::create(*b, result, value)};
  if (!widens)
    return {*b, arith::TruncIOp::create(*b, result, value)};
  if (isUnsigned)
    return zeroExtend(result);
  return {*b, arith::ExtSIOp::create(*b, result, value)};
}

Scalar Scalar::zeroExtend(Type result) const {
  if (result == type())
    return *this;
  return {*b, arith::ExtUIOp::create(*b, result, value)};
}

Scalar Scalar::bitcast(Type result) const {
  return {*b, arith::BitcastOp::create(*b, result, value)};
}

Scalar Scalar::bits() const {
  return bitcast(b->getIntegerType(type().getIntOrFloatBitWidth()));
}

template <typename FloatOp, typename IntegerOp>
Scalar Scalar::apply(Operand other) const {
  Value rhs = like(other);
  if (isa<FloatType>(type()))
    return {*b, FloatOp::create(*b, value, rhs)};
  return {*b, b->createOrFold<IntegerOp>(value, rhs)};
}

Scalar Scalar::operator+(Operand other) const {
  return apply<arith::AddFOp, arith::AddIOp>(other);
}
Scalar Scalar::operator-(Operand other) const {
  return apply<arith::SubFOp, arith::SubIOp>(other);
}
Scalar Scalar::operator*(Operand other) const {
  return apply<arith::MulFOp, arith::MulIOp>(other);
}
Scalar Scalar::operator/(Operand other) const {
  return apply<arith::DivFOp, arith::DivUIOp>(other);
}
Scalar Scalar::operator&(Operand other) const {
  return apply<arith::AndIOp>(other);
}
Scalar Scalar::operator|(Operand other) const {
  return apply<arith::OrIOp>(other);
}
Scalar Scalar::operator^(Operand other) const {
  return apply<arith::XOrIOp>(other);
}
Scalar Scalar::operator<<(Operand other) const {
  return apply<arith::ShLIOp>(other);
}
Scalar Scalar::operator>>(Operand other) const {
  return apply<arith::ShRUIOp>(other);
}
Scalar Scalar::min(Operand other) const {
  return apply<arith::MinimumFOp, arith::MinSIOp>(other);
}
Scalar Scalar::max(Operand other) const {
  return apply<arith::MaximumFOp, arith::MaxSIOp>(other);
}
Scalar Scalar::clamp(Operand lo, Operand hi) const { return max(lo).min(hi); }

Scalar Scalar::compare(arith::CmpFPredicate real, arith::CmpIPredicate whole,
                       Operand other) const {
  Value rhs = like(other);
  if (isa<FloatType>(type()))
    return {*b, arith::CmpFOp::create(*b, real, value, rhs)};
  return {*b, b->createOrFold<arith::CmpIOp>(whole, value, rhs)};
}

Scalar Scalar::operator<(Operand other) const {
  return compare(arith::CmpFPredicate::OLT, arith::CmpIPredicate::slt, other);
}
Scalar Scalar::operator<=(Operand other) const {
  return compare(arith::CmpFPredicate::OLE, arith::CmpIPredicate::sle, other);
}
Scalar Scalar::operator>(Operand other) const {
  return compare(arith::CmpFPredicate::OGT, arith::CmpIPredicate::sgt, other);
}
Scalar Scalar::operator>=(Operand other) const {
  return compare(arith::CmpFPredicate::OGE, arith::CmpIPredicate::sge, other);
}
Scalar Scalar::equals(Operand other) const {
  return compare(arith::CmpFPredicate::OEQ, arith::CmpIPredicate::eq, other);
}

Scalar Scalar::abs() const { return {*b, math::AbsFOp::create(*b, value)}; }

Scalar Scalar::withSignOf(Scalar other) const {
  return {*b, math::CopySignOp::create(*b, value, other.value)};
}

Scalar Scalar::isNaN() const {
  return {*b,
          arith::CmpFOp::create(*b, arith::CmpFPredicate::UNO, value, value)};
}

Scalar Scalar::isFinite() const { return abs() < HUGE_VAL; }

Scalar Scalar::unless(Scalar condition, Operand replacement) const {
  return {*b, arith::SelectOp::create(*b, condition.value,
                                      like(replacement).value, value)};
}

} // namespace lowp::to_linalg
