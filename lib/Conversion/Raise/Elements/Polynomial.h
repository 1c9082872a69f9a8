//===- Polynomial.h - Sizes as sums of products of symbols ------*- C++ -*-===//

#ifndef LOWP_LIB_CONVERSION_RAISE_ELEMENTS_POLYNOMIAL_H
#define LOWP_LIB_CONVERSION_RAISE_ELEMENTS_POLYNOMIAL_H

#include <cstdint>
#include <map>
#include <optional>
#include <vector>

namespace lowp::raising {

/// Coefficients wrap as an i64 does, so an identity between two polynomials
/// holds for the integers of the IR too.
class Polynomial {
public:
  /// Symbols in increasing order, with repeats.
  using Product = std::vector<unsigned>;

  Polynomial(int64_t constant = 0) { add({}, constant); }
  static Polynomial ofSymbol(unsigned symbol);

  const std::map<Product, int64_t> &terms() const { return coefficients; }
  std::optional<int64_t> constant() const;
  /// The constant, or `ShapedType::kDynamic`.
  int64_t staticSize() const;

  Polynomial operator+(const Polynomial &other) const;
  Polynomial operator-(const Polynomial &other) const {
    return *this + other * -1;
  }
  Polynomial operator*(const Polynomial &other) const;
  /// The quotient, if there is no remainder whatever the symbols are.
  std::optional<Polynomial> divide(const Polynomial &divisor) const;

  /// Whether it has so few terms, and such small ones, that it is worth
  /// keeping.
  bool isSmall() const;

  bool operator==(const Polynomial &) const = default;
  bool operator<(const Polynomial &other) const {
    return coefficients < other.coefficients;
  }

private:
  void add(const Product &product, uint64_t coefficient);

  /// None is 0.
  std::map<Product, int64_t> coefficients;
};

} // namespace lowp::raising

#endif // LOWP_LIB_CONVERSION_RAISE_ELEMENTS_POLYNOMIAL_H
