//===- Fp8Sums.cpp - What a short accumulator loses -----------------------===//

#include "Fp8Sums.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>

using namespace lowp::reference;

/// Cuts `value` towards zero, to `bits` bits of fraction.
static float keepFraction(float value, size_t bits) {
  return std::bit_cast<float>(std::bit_cast<uint32_t>(value) &
                              ~uint32_t{0} << (23 - bits));
}

// Products of codes are between 2^-32 and 2^32, and a step adds up to less than
// 2^21 last places. So floats hold every sum here exactly.
void Fp8Sums::Accumulator::step(std::span<const Fp8Term> row,
                                const Fp8Lanes *columns) {
  constexpr float kBelowAnyProduct = 0x1p-64F;
  float largest[kLanes], perPlace[kLanes], kept[kLanes], lost[kLanes],
      scatter[kLanes];
  for (size_t j = 0; j < kLanes; ++j)
    largest[j] = std::max(keepFraction(std::fabs(sum[j]), 0), kBelowAnyProduct);
  for (size_t k = 0; k < row.size(); ++k)
    for (size_t j = 0; j < kLanes; ++j) {
      float power = row[k].power * columns[k].power[j];
      largest[j] = power > largest[j] ? power : largest[j];
    }

  auto addTerm = [&](size_t j, float term) {
    float places = term * perPlace[j];
    auto whole = static_cast<float>(static_cast<int32_t>(places));
    kept[j] += whole;
    lost[j] += places - whole;
    scatter[j] += (places - whole) * (places - whole);
  };
  for (size_t j = 0; j < kLanes; ++j) {
    perPlace[j] = (1 << kFp8FractionBits) / largest[j];
    kept[j] = lost[j] = scatter[j] = 0;
    addTerm(j, sum[j]);
  }
  for (size_t k = 0; k < row.size(); ++k)
    for (size_t j = 0; j < kLanes; ++j)
      addTerm(j, row[k].code * columns[k].code[j]);

  for (size_t j = 0; j < kLanes; ++j) {
    float total = keepFraction(kept[j], kFp8FractionBits);
    sum[j] = total / perPlace[j];
    double place = row[0].scale * columns[0].scale[j] / perPlace[j];
    error[j] += (lost[j] + (kept[j] - total)) * place;
    squares[j] += (4 * scatter[j] + 1) * place * place;
  }
}

void Fp8Sums::add(std::span<const Fp8Term> row, const Fp8Lanes *columns,
                  bool restarts) {
  if (restarts) {
    std::ranges::fill(ada.sum, 0.0F);
    std::ranges::fill(hopper.sum, 0.0F);
  }
  hopper.step(row, columns);
  constexpr size_t kHalf = kFp8StepTerms / 2;
  for (size_t k = 0; k < row.size(); k += kHalf)
    ada.step(row.subspan(k, std::min(kHalf, row.size() - k)), columns + k);
}

double Fp8Sums::getError(size_t lane) const {
  return std::max(std::fabs(ada.error[lane]), std::fabs(hopper.error[lane]));
}

double Fp8Sums::getNoise(size_t lane) const {
  return std::sqrt(std::max(ada.squares[lane], hopper.squares[lane]));
}
