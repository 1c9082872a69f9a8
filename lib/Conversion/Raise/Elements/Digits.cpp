//===- Digits.cpp - Indices in a mixed radix ------------------------------===//

#include "Elements.h"

using namespace mlir;

namespace lowp::raising {

bool Space::containsAll(ArrayRef<Digit> all, ArrayRef<Digit> some) const {
  Digits own = split(all);
  return llvm::all_of(split(some),
                      [&](Digit d) { return llvm::is_contained(own, d); });
}

bool Space::containsAny(ArrayRef<Digit> all, ArrayRef<Digit> some) const {
  Digits own = split(all);
  return llvm::any_of(split(some),
                      [&](Digit d) { return llvm::is_contained(own, d); });
}

Digits Space::addAxis(const Polynomial &size) {
  if (size == 1)
    return {};
  infos.push_back({size});
  return {static_cast<Digit>(infos.size() - 1)};
}

Index Space::addAxes(Value tensor) {
  return llvm::map_to_vector<4>(
      sizes.shapeOf(tensor),
      [&](const Polynomial &size) { return addAxis(size); });
}

Digits Space::split(ArrayRef<Digit> digits) const {
  Digits result;
  for (Digit digit : digits)
    if (const auto &halves = infos[digit].halves)
      result.append(split(*halves));
    else
      result.push_back(digit);
  return result;
}

Digits Space::flatten(ArrayRef<Digits> index) const {
  Digits result;
  for (const Digits &axis : index)
    result.append(split(axis));
  return result;
}

Digits Space::rejoin(ArrayRef<Digit> digits) const {
  Digits result;
  for (Digit digit : split(digits)) {
    for (std::optional<Digit> parent;
         (parent = infos[digit].parent) && !result.empty() &&
         infos[*parent].halves == std::array{result.back(), digit};
         digit = *parent)
      result.pop_back();
    result.push_back(digit);
  }
  return result;
}

Polynomial Space::sizeOf(ArrayRef<Digit> digits) const {
  Polynomial product = 1;
  for (Digit digit : rejoin(digits))
    product = product * infos[digit].size;
  return product;
}

Shape Space::shapeOf(ArrayRef<Digits> axes) const {
  return llvm::map_to_vector<4>(axes, [&](auto &axis) { return sizeOf(axis); });
}

bool Space::canStandAlone(ArrayRef<Digit> digits) const {
  return llvm::none_of(rejoin(digits), [&](Digit digit) {
    std::optional<Digit> parent = infos[digit].parent;
    return parent && infos[*parent].isRagged &&
           infos[*parent].halves != std::array{digit, digit + 1};
  });
}

std::optional<std::array<Digits, 2>>
Space::divide(ArrayRef<Digit> digits, const Polynomial &low,
              const std::optional<Polynomial> &high) {
  Digits quotient = split(digits), remainder;
  auto halve = [&](Digit digit, const Polynomial &upper,
                   const Polynomial &lower) {
    auto first = static_cast<Digit>(infos.size());
    infos.push_back({upper, std::nullopt, digit});
    infos.push_back({lower, std::nullopt, digit});
    infos[digit].halves = {first, first + 1};
    quotient.back() = first;
    remainder.insert(remainder.begin(), first + 1);
  };
  for (Polynomial rest = low; rest != 1;) {
    if (quotient.empty())
      return std::nullopt;
    Digit digit = quotient.back();
    DigitInfo info = infos[digit];
    if (info.parent && infos[*info.parent].isRagged && info.size != rest)
      return std::nullopt;
    if (std::optional<Polynomial> left = rest.divide(info.size)) {
      remainder.insert(remainder.begin(), quotient.pop_back_val());
      rest = *left;
      continue;
    }
    if (std::optional<Polynomial> upper = info.size.divide(rest)) {
      halve(digit, *upper, rest);
    } else if (high == 1 && quotient.size() == 1) {
      remainder.insert(remainder.begin(), quotient.pop_back_val());
    } else if (high && quotient.size() == 1 && remainder.empty()) {
      std::optional<int64_t> whole = info.size.constant(),
                             part = rest.constant();
      halve(digit,
            whole && part ? llvm::divideCeilSigned(*whole, *part) : *high,
            rest);
      infos[digit].isRagged = true;
    } else {
      return std::nullopt;
    }
    break;
  }
  return std::array{quotient, remainder};
}

std::optional<Index> Space::unflatten(Digits digits,
                                      ArrayRef<Polynomial> shape) {
  Index index(shape.size());
  // The outermost axis takes what is left, whatever its size is called.
  size_t first = llvm::find_if(shape, [](auto &size) { return size != 1; }) -
                 shape.begin();
  if (first == shape.size())
    return digits.empty() ? std::optional(index) : std::nullopt;
  for (size_t axis = shape.size() - 1; axis > first; --axis) {
    auto parts = divide(digits, shape[axis]);
    if (!parts)
      return std::nullopt;
    digits = (*parts)[0];
    index[axis] = (*parts)[1];
  }
  index[first] = digits;
  return index;
}

} // namespace lowp::raising
