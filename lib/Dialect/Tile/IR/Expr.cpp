//===- Expr.cpp - Arithmetic on scalars and tiles -------------------------===//

#include "lowp/Dialect/Tile/IR/Builder.h"
#include "lowp/Dialect/Tile/IR/Vectors.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/IR/Matchers.h"

#include <map>

using namespace mlir;

namespace lowp::tile {

static bool isFloat(Expr expr) { return isa<FloatType>(expr.element()); }

/// Brings the operands to one layout and, if they are integers, one width.
static void unify(ArrayRef<Expr *> operands) {
  Type widest = operands.front()->element();
  const Layout *layout = nullptr;
  int64_t lanes = 0;
  for (Expr *operand : operands) {
    lanes = std::max(lanes, lanesOf(*operand));
    if (elementBits(operand->type()) > elementBits(widest))
      widest = operand->element();
    if (isa<TensorType>(operand->type()))
      layout = &operand->layout();
  }
  for (Expr *operand : operands) {
    *operand = operand->to(widest);
    if (layout && !isa<TensorType>(operand->type()))
      *operand = operand->getBuilder().broadcast(*operand, *layout);
    if (lanes != 0)
      *operand = splat(*operand, lanes);
  }
}

template <typename IntegerOp, typename FloatOp = IntegerOp>
static Expr binary(Expr lhs, Expr rhs) {
  unify({&lhs, &rhs});
  Builder &b = lhs.getBuilder();
  Value left = lhs, right = rhs;
  return b(isFloat(lhs) ? b.createOrFold<FloatOp>(left, right)
                        : b.createOrFold<IntegerOp>(left, right));
}

static Expr compare(arith::CmpIPredicate ofIntegers,
                    arith::CmpFPredicate ofFloats, Expr lhs, Expr rhs) {
  unify({&lhs, &rhs});
  Builder &b = lhs.getBuilder();
  Value left = lhs, right = rhs;
  return b(isFloat(lhs)
               ? b.createOrFold<arith::CmpFOp>(ofFloats, left, right)
               : b.createOrFold<arith::CmpIOp>(ofIntegers, left, right));
}

#define LOWP_BINARY(NAME, ...)                                                 \
  Expr NAME(Expr lhs, Expr rhs) { return __VA_ARGS__; }                        \
  Expr NAME(Expr lhs, int64_t rhs) {                                           \
    return NAME(lhs, lhs.getBuilder().integer(lhs.type(), rhs));               \
  }
#define LOWP_COMPARE(NAME, INTEGERS, FLOATS)                                   \
  LOWP_BINARY(NAME, compare(arith::CmpIPredicate::INTEGERS,                    \
                            arith::CmpFPredicate::FLOATS, lhs, rhs))
LOWP_BINARY(operator+, binary<arith::AddIOp, arith::AddFOp>(lhs, rhs))
LOWP_BINARY(operator-, binary<arith::SubIOp, arith::SubFOp>(lhs, rhs))
LOWP_BINARY(operator*, binary<arith::MulIOp, arith::MulFOp>(lhs, rhs))
LOWP_BINARY(operator/, binary<arith::DivUIOp, arith::DivFOp>(lhs, rhs))
LOWP_BINARY(operator%, binary<arith::RemUIOp, arith::RemFOp>(lhs, rhs))
LOWP_BINARY(operator&, binary<arith::AndIOp>(lhs, rhs))
LOWP_BINARY(operator|, binary<arith::OrIOp>(lhs, rhs))
LOWP_BINARY(operator^, binary<arith::XOrIOp>(lhs, rhs))
LOWP_BINARY(operator<<, binary<arith::ShLIOp>(lhs, rhs))
LOWP_BINARY(operator>>, binary<arith::ShRUIOp>(lhs, rhs))
LOWP_BINARY(min, binary<arith::MinSIOp, arith::MinimumFOp>(lhs, rhs))
LOWP_BINARY(max, binary<arith::MaxSIOp, arith::MaximumFOp>(lhs, rhs))
LOWP_BINARY(ceilDiv, (lhs + (rhs - 1)) / rhs)
LOWP_COMPARE(operator<, slt, OLT)
LOWP_COMPARE(operator<=, sle, OLE)
LOWP_COMPARE(operator>, sgt, OGT)
LOWP_COMPARE(operator>=, sge, OGE)
LOWP_COMPARE(equal, eq, OEQ)
LOWP_COMPARE(notEqual, ne, UNE)
#undef LOWP_COMPARE
#undef LOWP_BINARY

Expr operator~(Expr operand) { return operand ^ -1; }

Expr select(Expr condition, Expr ifTrue, Expr ifFalse) {
  Builder &b = condition.getBuilder();
  if (isa<TensorType>(condition.type()))
    ifTrue = b.broadcast(ifTrue, condition.layout());
  if (int64_t lanes = lanesOf(condition))
    ifTrue = splat(ifTrue, lanes);
  unify({&ifTrue, &ifFalse});
  return b(b.createOrFold<arith::SelectOp>(Value(condition), Value(ifTrue),
                                           Value(ifFalse)));
}

Expr multiplyAdd(Expr lhs, Expr rhs, Expr addend) {
  unify({&lhs, &rhs, &addend});
  Builder &b = lhs.getBuilder();
  return b(math::FmaOp::create(b, Value(lhs), Value(rhs), Value(addend)));
}

Expr bytesOf(Expr offset, int64_t bitsPerElement) {
  if (bitsPerElement >= 8)
    return offset.i64() * (bitsPerElement / 8);
  if (bitsPerElement == 6)
    return bytesOf(offset.i64() * 3, 2);
  Expr shift = offset.getBuilder().integer(offset.type(),
                                           llvm::Log2_64(8 / bitsPerElement));
  return binary<arith::ShRSIOp>(offset, shift).i64();
}

Expr xorOfBits(Expr index, ArrayRef<int64_t> terms) {
  // All bits that travel the same distance move with one mask and one shift.
  std::map<int64_t, int64_t> maskByShift;
  for (int64_t from = 0; from < std::ssize(terms); ++from)
    for (int64_t to = 0; (terms[from] >> to) != 0; ++to)
      if ((terms[from] >> to) & 1)
        maskByShift[to - from] |= int64_t{1} << from;
  Expr result = index & 0;
  for (auto [shift, mask] : maskByShift)
    result = result ^
             (shift >= 0 ? (index & mask) << shift : (index & mask) >> -shift);
  return result;
}

std::optional<int64_t> Expr::constant() const {
  APInt result;
  if (!matchPattern(value, m_ConstantInt(&result)))
    return std::nullopt;
  return result.getBitWidth() == 1 ? result.getBoolValue()
                                   : result.getSExtValue();
}

template <typename CastOp>
static Expr castWith(Expr source, Type element) {
  Builder &b = source.getBuilder();
  return b(b.createOrFold<CastOp>(withElement(source.type(), element),
                                  Value(source)));
}

Expr Expr::to(Type target) const {
  target = getElementTypeOrSelf(target);
  if (target == element())
    return *this;
  int64_t from = elementBits(type()), to = elementBits(target);
  // Addresses made of a wide iota show their constants to the lowering.
  if (auto iota = value.getDefiningOp<IotaOp>(); iota && target.isInteger(64))
    return (*builder)(
        IotaOp::create(*builder, withElement(type(), target), iota.getAxis()));
  if (!isFloat(*this)) {
    if (isa<FloatType>(target))
      return castWith<arith::SIToFPOp>(*this, target);
    return from < to ? castWith<arith::ExtSIOp>(*this, target)
                     : castWith<arith::TruncIOp>(*this, target);
  }
  if (!isa<FloatType>(target))
    return castWith<arith::FPToSIOp>(*this, target);
  if (from == to)
    return f32().to(target);
  return from < to ? castWith<arith::ExtFOp>(*this, target)
                   : castWith<arith::TruncFOp>(*this, target);
}

Expr Expr::unsignedTo(Type target) const {
  if (isFloat(*this))
    return to(target);
  if (isa<FloatType>(target))
    return castWith<arith::UIToFPOp>(*this, target);
  return elementBits(type()) < elementBits(target)
             ? castWith<arith::ExtUIOp>(*this, target)
             : to(target);
}

Expr Expr::bitcast(Type target) const {
  return target == element() ? *this
                             : castWith<arith::BitcastOp>(*this, target);
}

Expr Expr::i32() const { return to(builder->getI32Type()); }
Expr Expr::i64() const { return to(builder->getI64Type()); }
Expr Expr::f32() const { return to(builder->getF32Type()); }

} // namespace lowp::tile
