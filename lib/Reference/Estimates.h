//===- Estimates.h - Values with the range a device may give ----*- C++ -*-===//

#ifndef LOWP_LIB_REFERENCE_ESTIMATES_H
#define LOWP_LIB_REFERENCE_ESTIMATES_H

#include "Numbers.h"
#include "lowp/Reference/Fp8Cores.h"

#include <numeric>
#include <vector>

namespace lowp::reference {

/// A closed range of numbers, which starts out empty, and perhaps NaN.
struct Interval {
  double low = kInfinity;
  double high = -kInfinity;
  bool mayBeNaN = false;

  static Interval anything() { return {-kInfinity, kInfinity, true}; }
  static Interval of(double value) {
    Interval interval;
    interval.include(value);
    return interval;
  }

  void include(double value) {
    mayBeNaN |= std::isnan(value);
    low = value < low ? value : low;
    high = value > high ? value : high;
  }
  bool contains(double value) const {
    return std::isnan(value) ? mayBeNaN : low <= value && value <= high;
  }
  /// Rounding is monotonic, so the ends bound everything between them.
  Interval rounded(FloatFormat format) const {
    if (format.specials == FloatFormat::Specials::Ieee)
      return {format.round(low), format.round(high), mayBeNaN};
    // An end may round to NaN here, and NaN to a number.
    Interval result;
    if (mayBeNaN)
      result.include(format.round(kNaN));
    for (double point : {low, high, -format.max, format.max, format.tiny()})
      if (contains(point))
        result.include(format.round(point));
    return result;
  }
};

/// Some elements of a tensor.
struct Estimates {
  /// What the program means.
  std::vector<double> values;
  /// What a correct kernel can give at worst, and what one can give that errs
  /// twice as much as a plain emulation. Both are empty for exact values.
  std::vector<Interval> worst;
  std::vector<Interval> likely;

  bool isExact() const { return worst.empty(); }
  /// The intervals of one element, which for an exact one hold only its value.
  Interval worstAt(size_t i) const {
    return isExact() ? Interval::of(values[i]) : worst[i];
  }
  Interval likelyAt(size_t i) const {
    return isExact() ? Interval::of(values[i]) : likely[i];
  }
};

/// What a kernel's error is judged by.
struct Leeway {
  /// Without intervals, only what a program means is computed.
  bool withIntervals = false;
  Fp8Cores fp8 = {};
};

/// Row-major positions in a tensor.
using Indices = std::vector<int64_t>;

/// `count` positions in a row, from `begin` on.
inline Indices countFrom(int64_t begin, int64_t count) {
  Indices indices(count);
  std::iota(indices.begin(), indices.end(), begin);
  return indices;
}

} // namespace lowp::reference

#endif // LOWP_LIB_REFERENCE_ESTIMATES_H
