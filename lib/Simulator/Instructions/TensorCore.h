//===- TensorCore.h - How a tensor core adds floating-point products ------===//
//
// One step computes c + a[0] * b[0] + ... + a[K-1] * b[K-1], with K = 8 for
// 16-bit inputs and 4 for tf32. The products are exact. Each term has an
// exponent: c its own, and a product the sum of its factors', where a subnormal
// has its type's least. Every term is truncated to 24 fraction bits below the
// largest of those exponents, the terms are added exactly, and the sum is
// truncated to f32. So a small term can vanish, and errors lean toward zero.
//
//===----------------------------------------------------------------------===//

#ifndef LOWP_LIB_SIMULATOR_INSTRUCTIONS_TENSORCORE_H
#define LOWP_LIB_SIMULATOR_INSTRUCTIONS_TENSORCORE_H

#include "Floats.h"

#include <algorithm>

namespace lowp::sim {

constexpr int kKeptFractionBits = 24;

/// An 8 x K factor, as values and as 2 to the power of each one's exponent. A
/// zero has no exponent, and gets 0.
template <unsigned K>
struct alignas(32) Factor {
  float values[8 * K], powers[8 * K];

  LOWP_SIM_INLINE void findPowers(float leastNormal) {
    for (unsigned i = 0; i < 8 * K; ++i) {
      auto power = fromStorage<float>(toStorage(values[i]) & 0x7F800000);
      powers[i] = values[i] == 0 ? 0 : std::max(power, leastNormal);
    }
  }
};

/// Whether every finite nonzero value has a magnitude from 1 / limit to limit.
template <size_t N>
LOWP_SIM_INLINE bool isModerate(const float (&values)[N], float limit) {
  uint32_t extreme = 0;
  for (float value : values) {
    float size = std::abs(value);
    extreme |= uint32_t(size > 0 && size < 1 / limit) |
               uint32_t(size > limit && size < INFINITY);
  }
  return !extreme;
}
/// Within these limits, no step of `accumulateModerate` leaves f32's range.
constexpr float kModerateFactor = 0x1p36F, kModerateSum = 0x1p96F;

/// The definition. `a` is indexed [m][k], `b` [k][n] and `sums` [m][n].
template <unsigned K>
[[gnu::noinline]] void accumulateAny(const Factor<K> &a, const Factor<K> &b,
                                     float (&sums)[64], Type resultType) {
  for (unsigned i = 0; i < 64; ++i) {
    double terms[K + 1], largest = 0, plain = terms[K] = sums[i];
    if (sums[i] != 0)
      largest = std::max(fromStorage<float>(toStorage(sums[i]) & 0x7F800000),
                         resultType == kF16 ? 0x1p-14F : 0x1p-126F);
    for (unsigned k = 0; k < K; ++k) {
      unsigned left = i / 8 * K + k, right = k * 8 + i % 8;
      plain += terms[k] = double(a.values[left]) * b.values[right];
      largest = std::max(largest, double(a.powers[left]) * b.powers[right]);
    }
    double unit = largest / (1 << kKeptFractionBits), sum = 0;
    if (!std::isfinite(plain))
      sum = plain;
    else if (largest != 0)
      for (double term : terms)
        sum += std::trunc(term / unit) * unit;
    // An f16 result rounds to nearest, and an overflow gives infinity.
    bool truncates = resultType == kF32 && std::abs(sum) < 0x1p128;
    sums[i] = float(decodeFloat(
        resultType,
        encodeFloat(resultType, ExactValue::of(sum),
                    truncates ? Rounding::Zero : Rounding::Nearest)));
  }
}

/// The same bits for an f32 result, a row of eight at a time.
template <unsigned K>
LOWP_SIM_INLINE void accumulateModerate(const Factor<K> &a, const Factor<K> &b,
                                        float (&sums)[64]) {
  using Floats [[gnu::vector_size(32), gnu::aligned(4)]] = float;
  using Ints [[gnu::vector_size(32)]] = int32_t;
  const auto *values = reinterpret_cast<const Floats *>(b.values);
  const auto *powers = reinterpret_cast<const Floats *>(b.powers);
  auto *rows = reinterpret_cast<Floats *>(sums);
#pragma clang loop unroll(disable)
  for (unsigned m = 0; m < 8; ++m) {
    Floats terms[K + 1], plain = terms[K] = rows[m];
    // Powers of two are ordered as their bits are.
    Ints largest = __builtin_elementwise_max(Ints(plain) & 0x7F800000,
                                             Ints{} + ((127 - 100) << 23));
    for (unsigned k = 0; k < K; ++k) {
      plain += terms[k] = a.values[m * K + k] * values[k];
      largest = __builtin_elementwise_max(
          largest, Ints(a.powers[m * K + k] * powers[k]));
    }
    Ints unit = largest - (kKeptFractionBits << 23);
    auto perUnit = Floats((254 << 23) - unit);
    Ints units{};
    for (const Floats &term : terms)
      units += __builtin_convertvector(term * perUnit, Ints);

    // A comparison gives -1 where it holds, which undoes a rounding up.
    Floats nearest = __builtin_convertvector(units, Floats);
    Ints roundedUp =
        __builtin_elementwise_abs(__builtin_convertvector(nearest, Ints)) >
        __builtin_elementwise_abs(units);
    Floats sum = Floats(Ints(nearest) + roundedUp) * Floats(unit);
    Ints size = Ints(plain) & 0x7FFFFFFF;
    Ints special = size > 0x7F800000 ? Ints{} + kCanonicalNan32 : Ints(plain);
    rows[m] = Floats(size < 0x7F800000 ? Ints(sum) : special);
  }
}

} // namespace lowp::sim

#endif // LOWP_LIB_SIMULATOR_INSTRUCTIONS_TENSORCORE_H
