//===- Polynomial.cpp - Sizes as sums of products of symbols --------------===//

#include "Polynomial.h"

#include "mlir/IR/BuiltinTypeInterfaces.h"

#include <algorithm>

namespace lowp::raising {

void Polynomial::add(const Product &product, uint64_t coefficient) {
  int64_t &sum = coefficients[product];
  sum = static_cast<int64_t>(sum + coefficient);
  if (sum == 0)
    coefficients.erase(product);
}

Polynomial Polynomial::ofSymbol(unsigned symbol) {
  Polynomial result;
  result.add({symbol}, 1);
  return result;
}

std::optional<int64_t> Polynomial::constant() const {
  if (coefficients.empty())
    return 0;
  const auto &[product, coefficient] = *coefficients.rbegin();
  return product.empty() ? std::optional(coefficient) : std::nullopt;
}

int64_t Polynomial::staticSize() const {
  int64_t size = constant().value_or(-1);
  return size < 0 ? mlir::ShapedType::kDynamic : size;
}

Polynomial Polynomial::operator+(const Polynomial &other) const {
  Polynomial sum = *this;
  for (const auto &[product, coefficient] : other.coefficients)
    sum.add(product, coefficient);
  return sum;
}

Polynomial Polynomial::operator*(const Polynomial &other) const {
  Polynomial result;
  for (const auto &[left, a] : coefficients)
    for (const auto &[right, b] : other.coefficients) {
      Product both;
      std::ranges::merge(left, right, std::back_inserter(both));
      result.add(both, static_cast<uint64_t>(a) * b);
    }
  return result;
}

std::optional<Polynomial> Polynomial::divide(const Polynomial &divisor) const {
  if (divisor == 0 || !isSmall() || !divisor.isSmall())
    return std::nullopt;
  // By degree first, so that the leading term of a product is that of the
  // factors'.
  auto leadingTerm = [](const Polynomial &of) {
    return *std::ranges::max_element(of.coefficients, {}, [](const auto &term) {
      return std::pair(term.first.size(), term.first);
    });
  };
  auto [symbols, factor] = leadingTerm(divisor);
  Polynomial quotient, rest = *this;
  while (rest != 0) {
    auto [product, coefficient] = leadingTerm(rest);
    if (!rest.isSmall() || coefficient % factor != 0 ||
        !std::ranges::includes(product, symbols))
      return std::nullopt;
    Product left;
    std::ranges::set_difference(product, symbols, std::back_inserter(left));
    Polynomial term;
    term.add(left, coefficient / factor);
    quotient = quotient + term;
    rest = rest - term * divisor;
  }
  return quotient;
}

bool Polynomial::isSmall() const {
  constexpr size_t kMaxTerms = 16, kMaxDegree = 8;
  constexpr int64_t kMaxCoefficient = int64_t{1} << 48;
  return coefficients.size() <= kMaxTerms &&
         std::ranges::all_of(coefficients, [](const auto &term) {
           return term.first.size() <= kMaxDegree &&
                  term.second <= kMaxCoefficient &&
                  term.second >= -kMaxCoefficient;
         });
}

} // namespace lowp::raising
