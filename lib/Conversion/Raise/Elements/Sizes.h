//===- Sizes.h - What is known of a function's dynamic sizes ----*- C++ -*-===//

#ifndef LOWP_LIB_CONVERSION_RAISE_ELEMENTS_SIZES_H
#define LOWP_LIB_CONVERSION_RAISE_ELEMENTS_SIZES_H

#include "Polynomial.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace lowp::raising {

using Builder = mlir::ImplicitLocOpBuilder;
using Shape = llvm::SmallVector<Polynomial, 4>;

/// The shape as a tensor type has it.
llvm::SmallVector<int64_t> staticSizes(llvm::ArrayRef<Polynomial> shape);

/// Whether `type` is `index` or i64, whose values `Sizes` follows.
bool isSizeType(mlir::Type type);

/// Gives each size, and each index or i64, in terms of the arguments' sizes. It
/// remembers values, so no op may be erased while it lives.
class Sizes {
public:
  /// Knows nothing yet of the function's assertions.
  Sizes() = default;
  explicit Sizes(mlir::func::FuncOp function);

  Polynomial of(mlir::OpFoldResult number);
  Polynomial of(mlir::Value tensor, int64_t axis);
  Shape shapeOf(mlir::Value tensor);

  /// Whether `number` is known only as itself.
  bool isOpaque(mlir::Value number);
  bool isNonNegative(const Polynomial &number) const;
  /// The value of an i1, if it is the same in every call.
  std::optional<bool> decide(mlir::Value condition);

  /// Takes in one op at the top of the function. Doing so in order also keeps
  /// later questions from recursing through the whole function.
  void learn(mlir::Operation *op);

  /// An index, or its attribute.
  mlir::OpFoldResult build(Builder &b, const Polynomial &number);
  mlir::Value buildValue(Builder &b, const Polynomial &number);
  mlir::Value buildEmpty(Builder &b, llvm::ArrayRef<Polynomial> shape,
                         mlir::Type element);
  /// The same elements in row-major order, with as few ops as will do.
  mlir::Value buildReshape(Builder &b, mlir::Value tensor,
                           llvm::ArrayRef<Polynomial> from,
                           llvm::ArrayRef<Polynomial> to);

private:
  /// A tensor and an axis, or a scalar and `kScalar`.
  using Source = std::pair<mlir::Value, int64_t>;
  static constexpr int64_t kScalar = -1;

  /// Whether it is made of sizes alone. Any other integer may wrap.
  bool isOfSizes(const Polynomial &number) const;
  Polynomial lookUp(Source source);
  std::optional<Polynomial> deriveNumber(mlir::Operation *op);
  std::optional<Polynomial> deriveSize(mlir::OpResult tensor, int64_t axis);
  Polynomial substitute(const Polynomial &number) const;
  void assumeZero(const Polynomial &difference);

  llvm::DenseMap<Source, Polynomial> known;
  llvm::SmallVector<Source> symbols;
  /// The symbols that an assertion expresses by others.
  llvm::DenseMap<unsigned, Polynomial> equals;
};

/// `tensor` as a `type`, whose sizes are only more or less static.
mlir::Value castTo(Builder &b, mlir::Value tensor, mlir::Type type);

} // namespace lowp::raising

#endif // LOWP_LIB_CONVERSION_RAISE_ELEMENTS_SIZES_H
