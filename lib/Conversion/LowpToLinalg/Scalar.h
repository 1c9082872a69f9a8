//===- Scalar.h - Scalar arith ops, written as expressions ------*- C++ -*-===//

#ifndef LOWP_LIB_CONVERSION_LOWPTOLINALG_SCALAR_H
#define LOWP_LIB_CONVERSION_LOWPTOLINALG_SCALAR_H

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/IR/Builders.h"

namespace lowp::to_linalg {

using Builder = mlir::ImplicitLocOpBuilder;

/// A float, integer or index, and the builder that its operators use. A number
/// beside it becomes a constant of its type, so `(x >> 23) - 8` is two ops.
/// Integers compare as signed but shift and divide as unsigned. A comparison
/// with NaN is false.
///
/// Types may be narrow or unsigned, although `arith` rejects the latter:
/// `storeAsBytes` replaces both before anything is verified.
class Scalar {
public:
  /// The right-hand side of an operator: a scalar or a number.
  class Operand;

  Scalar() = default;
  Scalar(Builder &b, mlir::Value value) : b(&b), value(value) {}

  static Scalar real(Builder &b, mlir::Type type, double number);
  static Scalar integer(Builder &b, mlir::Type type, int64_t number);
  static Scalar index(Builder &b, int64_t number);
  static Scalar zero(Builder &b, mlir::Type type);

  operator mlir::Value() const { return value; }
  explicit operator bool() const { return static_cast<bool>(value); }
  Builder &builder() const { return *b; }
  mlir::Type type() const { return value.getType(); }

  /// `number` as a constant of this type, or the scalar that was given.
  Scalar like(Operand number) const;

  /// The same number in another type. A float result is rounded to nearest
  /// even, and an integer one truncated. Signless integers are signed.
  Scalar to(mlir::Type result) const;
  Scalar zeroExtend(mlir::Type result) const;
  Scalar bitcast(mlir::Type result) const;
  /// A float's bits, as an integer of its width.
  Scalar bits() const;

  Scalar operator+(Operand other) const;
  Scalar operator-(Operand other) const;
  Scalar operator*(Operand other) const;
  Scalar operator/(Operand other) const;
  Scalar operator&(Operand other) const;
  Scalar operator|(Operand other) const;
  Scalar operator^(Operand other) const;
  Scalar operator<<(Operand other) const;
  Scalar operator>>(Operand other) const;
  Scalar operator<(Operand other) const;
  Scalar operator<=(Operand other) const;
  Scalar operator>(Operand other) const;
  Scalar operator>=(Operand other) const;
  Scalar equals(Operand other) const;

  /// These three keep NaN.
  Scalar min(Operand other) const;
  Scalar max(Operand other) const;
  Scalar clamp(Operand lo, Operand hi) const;

  Scalar abs() const;
  Scalar withSignOf(Scalar other) const;
  Scalar isNaN() const;
  Scalar isFinite() const;

  /// `replacement` where `condition` holds, and otherwise this.
  Scalar unless(Scalar condition, Operand replacement) const;

private:
  template <typename FloatOp, typename IntegerOp = FloatOp>
  Scalar apply(Operand other) const;
  Scalar compare(mlir::arith::CmpFPredicate real,
                 mlir::arith::CmpIPredicate whole, Operand other) const;

  Builder *b = nullptr;
  mlir::Value value;
};

class Scalar::Operand {
public:
  Operand(Scalar scalar) : scalar(scalar) {}
  Operand(double number) : real(number) {}
  template <std::integral T>
  Operand(T number) : real(number), whole(number) {}

private:
  friend class Scalar;
  Scalar scalar;
  double real = 0;
  int64_t whole = 0;
};

using Scalars = llvm::SmallVector<Scalar, 4>;

} // namespace lowp::to_linalg

#endif // LOWP_LIB_CONVERSION_LOWPTOLINALG_SCALAR_H
