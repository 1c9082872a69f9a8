//===- AttentionErrorModel.cpp - How far an attention's kernel may be off -===//
//
// docs/numerics.md derives each term here.
//
//===----------------------------------------------------------------------===//

#include "../Einsum/Fp8Sums.h"
#include "Attention.h"

using namespace mlir;
using namespace lowp;
using namespace lowp::reference;

/// Past this, a sum or a scale may leave f32's range inside a kernel.
static constexpr double kAttentionRange = 0x1p126, kValueScaleRange = 0x1p112;

static double leastNormalCode(Type code) {
  return code.isInteger() ? 1 : powerOfTwo(FloatFormat::of(code).minExponent);
}

/// What a sum on tensor cores is likely to lose. `place` is its last place.
static double likelySumError(double place, double terms, double aligned,
                             double sum) {
  return place * (4 * aligned + terms / 2 * std::fabs(sum));
}

AttentionErrorModel::AttentionErrorModel(AttentionOp op, Fp8Cores fp8) {
  Type q = getStoredElement(op.getQ().getType()),
       k = getStoredElement(op.getK().getType()),
       v = getStoredElement(op.getV().getType());
  leastQuery = leastNormalCode(q);
  leastKey = leastNormalCode(k);
  leastValue = leastNormalCode(v);
  bool mayUseFp8 = fp8.exist && op.getAccumulate() != Accumulate::Exact;
  bool isShort = mayUseFp8 && fp8.haveShortSums;
  logitsInFp8 = isShort && isNarrowFloat(q) && isNarrowFloat(k);
  outputInFp8 = isShort && isNarrowFloat(v);
  Builder b(op.getContext());
  Type rounded = v.isBF16() ? v : b.getF16Type();
  weightShift = v.isBF16() ? 0 : 14;
  if (mayUseFp8 && isNarrowFloat(v)) {
    rounded = b.getType<Float8E4M3FNType>();
    weightShift = 8;
  }
  weightFormat = FloatFormat::of(rounded);
}

/// What the logits' errors can make of a row's weights.
struct AttentionErrorModel::Weights {
  bool isBounded() const { return inRange && high < 0x1p30 * low; }

  /// For each key that the query sees: its greatest weight, and its logit's
  /// likely error.
  std::vector<double> highs, likely;
  /// The greatest weight of the sink less its own, and the extremes of the
  /// total.
  double sinkGain = 0, low = 0, high = 0;
  /// The relative error of a sum over all keys in f32, at worst and likely.
  double sumError = 0, sumNoise = 0;
  bool inRange = true;
};

AttentionErrorModel::Weights
AttentionErrorModel::perturb(const AttentionRow &row) const {
  auto count = static_cast<double>(row.keys.tokenScales.size());
  size_t width = row.keys.channelScales.size();
  auto depth = static_cast<double>(width);
  double relative = (2.5 * depth + 32) * 0x1p-23;
  if (logitsInFp8)
    relative += fp8RunError(depth);

  Weights weights;
  weights.sumError = std::expm1(
      (3 * std::min<double>(count, kFp8RunTerms) + count / 16 + 128) * 0x1p-24);
  weights.sumNoise = (std::sqrt(count) + 32) * 0x1p-23;
  auto add = [&](double logit, double size, double ofProduct) {
    double error = ofProduct + size * 0x1p-19 + count * 0x1p-26;
    double high = std::exp(logit - row.peak + error);
    weights.low += std::exp(logit - row.peak - error);
    weights.high += high;
    return high;
  };
  double floor = std::fabs(row.peak) + 16;
  for (const SeenKey &key : row.seen) {
    double aligned = 0;
    for (size_t i = 0; i < width; ++i)
      aligned += alignedMagnitude(row.query[i], leastQuery) *
                 alignedMagnitude(row.keys[key.index][i], leastKey);
    double factor = std::fabs(key.factor);
    double size = std::fabs(key.logit - key.bias) + std::fabs(key.bias) + floor;
    weights.inRange &= aligned * std::max(factor, 1.0) < kAttentionRange;
    weights.highs.push_back(add(key.logit, size, relative * aligned * factor));
    weights.likely.push_back(likelySumError(logitsInFp8 ? 0x1p-13 : 0x1p-23,
                                            depth, aligned, key.product) *
                                 factor +
                             size * 0x1p-21);
  }
  if (row.sink != -kInfinity)
    weights.sinkGain = add(row.sink, std::fabs(row.sink) + floor, 0) -
                       std::exp(row.sink - row.peak);
  return weights;
}

AttentionErrorModel::Errors
AttentionErrorModel::ofLse(const AttentionRow &row) const {
  if (row.total == 0)
    return {{0}, {0}};
  Weights weights = perturb(row);
  if (!weights.isBounded())
    return {{kInfinity}, {kInfinity}};
  double own = (std::fabs(row.results[0]) + 16) * 0x1p-19;
  double worst = std::log(weights.high / weights.low) + weights.sumError + own;
  double likely = weights.sumNoise + own;
  for (auto [key, error] : llvm::zip_equal(row.seen, weights.likely))
    likely += key.weight * error / row.total;
  return {{worst}, {std::min(worst, likely)}};
}

namespace {
/// Sums over the keys for one channel, in units of the channel's scale.
struct ChannelSums {
  /// How far the weights' errors move it, at worst and in squares.
  double moved = 0, movedSquares = 0;
  /// Its terms: their sizes, as a tensor core sees those, and their squares.
  double magnitude = 0, aligned = 0, squares = 0;
  /// What rounding the weights loses: to underflow at worst, and in an
  /// emulation.
  double underflow = 0, emulated = 0;
};
} // namespace

AttentionErrorModel::Errors
AttentionErrorModel::ofOutput(const AttentionRow &row) const {
  const Tokens &values = row.values;
  size_t width = row.results.size();
  Errors errors{std::vector<double>(width), std::vector<double>(width)};
  if (row.seen.empty())
    return errors;
  Weights weights = perturb(row);

  std::vector<ChannelSums> sums(width);
  std::vector<double> means(width);
  for (size_t e = 0; e < width; ++e)
    if (values.channelScales[e] != 0)
      means[e] = row.results[e] / values.channelScales[e];
  double largestScale = 0x1p-126;
  for (double scale : values.tokenScales) {
    weights.inRange &= std::fabs(scale) < kValueScaleRange;
    largestScale = std::max(largestScale, std::fabs(scale));
  }
  double top = 0, topScaled = 0, highScaled = 0;
  for (auto [key, high] : llvm::zip_equal(row.seen, weights.highs)) {
    double scale = std::max(std::fabs(values.tokenScales[key.index]), 0x1p-126);
    top = std::max(top, key.weight);
    topScaled = std::max(topScaled, key.weight * scale);
    highScaled = std::max(highScaled, high * scale);
  }
  // What 1 in `weightFormat` stands for: in the emulation, and at most.
  double unit =
      top * std::exp2(std::ceil(std::log2(topScaled / top)) - weightShift);
  double widestUnit = std::ldexp(highScaled, 2 - weightShift);

  for (auto [key, high, likely] :
       llvm::zip_equal(row.seen, weights.highs, weights.likely)) {
    double scale = values.tokenScales[key.index];
    double scaled = key.weight * scale, size = high * std::fabs(scale);
    double aligned = alignedMagnitude(
        size, widestUnit * powerOfTwo(weightFormat.minExponent));
    double underflow = std::min(size, widestUnit * weightFormat.tiny() / 2);
    double rounding =
        unit > 0 ? weightFormat.round(scaled / unit) * unit - scaled : 0;
    const double *codes = values[key.index];
    for (size_t e = 0; e < width; ++e) {
      ChannelSums &sum = sums[e];
      double code = codes[e], distance = std::fabs(code * scale - means[e]);
      double noise = key.weight * likely * distance;
      sum.moved += (high - key.weight) * distance;
      sum.movedSquares += noise * noise;
      sum.magnitude += size * std::fabs(code);
      sum.aligned += aligned * alignedMagnitude(code, leastValue);
      sum.squares += (scaled * code) * (scaled * code);
      sum.underflow += underflow * std::fabs(code);
      sum.emulated += rounding * code;
    }
  }

  auto count = static_cast<double>(values.tokenScales.size());
  double run = std::min<double>(count, kFp8RunTerms);
  double roundoff = powerOfTwo(-weightFormat.precision);
  double ofSums = weights.sumError + (outputInFp8 ? fp8RunError(run) : 0);
  for (auto [e, sum] : llvm::enumerate(sums)) {
    double mean = std::fabs(means[e]),
           scale = std::fabs(values.channelScales[e]);
    double floor =
        (values.codeMagnitudes[e] * 0x1p-100 + count * 0x1p-146) * largestScale;
    double worst =
        (sum.moved + weights.sinkGain * mean + roundoff * sum.magnitude +
         sum.underflow + (1 + roundoff) * ofSums * sum.aligned) /
        weights.low;
    worst += weights.sumError * (mean + worst);
    // The RMS error of a rounding to nearest is 0.42 of its greatest.
    double ofRounding = std::max(2 * std::fabs(sum.emulated),
                                 0.85 * roundoff * std::sqrt(sum.squares));
    double ofAdding = likelySumError(outputInFp8 ? 0x1p-13 : 0x1p-23, run,
                                     sum.aligned, mean * row.total) +
                      weights.sumNoise * sum.magnitude;
    double likely =
        (std::hypot(ofRounding, ofAdding, std::sqrt(sum.movedSquares)) +
         weights.sinkGain * mean) /
        row.total;
    bool isBounded =
        weights.isBounded() && values.codeMagnitudes[e] < kAttentionRange;
    auto finish = [&](double error) {
      return isBounded ? (error + floor) * scale + 0x1p-148 : kInfinity;
    };
    errors.worst[e] = finish(worst);
    errors.likely[e] = finish(std::min(worst, likely));
  }
  return errors;
}
