//===- Fp8Sums.h - What a short accumulator loses ---------------*- C++ -*-===//

#ifndef LOWP_LIB_REFERENCE_EINSUM_FP8SUMS_H
#define LOWP_LIB_REFERENCE_EINSUM_FP8SUMS_H

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <span>

namespace lowp::reference {

/// How many columns are summed at once.
inline constexpr size_t kLanes = 8;

/// The most products that an FP8 tensor core adds in one step, the fraction
/// bits that it keeps, and the terms after which a sum moves to f32 by default.
inline constexpr size_t kFp8StepTerms = 32, kFp8FractionBits = 13;
inline constexpr size_t kFp8RunTerms = 128;

/// What FP8 tensor cores may lose of a run of terms, as a share of their sizes.
inline double fp8RunError(double terms) {
  return (terms + 2 * std::ceil(2 * terms / kFp8StepTerms)) /
         (1 << kFp8FractionBits);
}

/// A tensor core aligns a subnormal as if it were the least normal number.
inline double alignedMagnitude(double value, double leastNormal) {
  return value == 0 ? 0 : std::max(std::fabs(value), leastNormal);
}

/// An element as a tensor core is given it.
struct Fp8Term {
  float code = 0;
  /// 2 to the exponent by which it is aligned, or 0 for a code of 0.
  float power = 0;
  double scale = 1;
};

/// One term of `kLanes` columns.
struct Fp8Lanes {
  float code[kLanes];
  float power[kLanes];
  double scale[kLanes];
};

/// Emulates one row's sums with `kLanes` columns, for their errors alone.
class Fp8Sums {
public:
  /// Adds at most `kFp8StepTerms` terms that share their scales. With
  /// `restarts`, the sums before them have been moved to f32.
  void add(std::span<const Fp8Term> row, const Fp8Lanes *columns,
           bool restarts);

  /// The larger of the errors of Ada's steps and of Hopper's.
  double getError(size_t lane) const;

  /// The root of the sum of the squares of twice each term's loss, and of each
  /// step's last place.
  double getNoise(size_t lane) const;

private:
  struct Accumulator {
    void step(std::span<const Fp8Term> row, const Fp8Lanes *columns);

    float sum[kLanes] = {};
    double error[kLanes] = {}, squares[kLanes] = {};
  };
  Accumulator ada, hopper;
};

} // namespace lowp::reference

#endif // LOWP_LIB_REFERENCE_EINSUM_FP8SUMS_H
