//===- Attention.h - Attention in f64, and its error bound ------*- C++ -*-===//

#ifndef LOWP_LIB_REFERENCE_ATTENTION_ATTENTION_H
#define LOWP_LIB_REFERENCE_ATTENTION_ATTENTION_H

#include "../Estimates.h"
#include "../Parts.h"

namespace lowp::reference {

/// The tokens of one head of one sequence. An element's value is its code times
/// the scales of its token and of its channel, of which one is 1.
struct Tokens {
  const double *operator[](int64_t token) const {
    return codes.data() + token * channelScales.size();
  }

  std::vector<double> codes, tokenScales, channelScales;
  /// For each channel, the sum of `|code|` over all tokens.
  std::vector<double> codeMagnitudes;
};

/// A key that a query sees.
struct SeenKey {
  int64_t index;
  /// The sum of the products of their codes, and what scales it.
  double product, factor;
  /// What is added to the capped product to give the logit.
  double bias, logit;
  /// `exp(logit - peak)`.
  double weight;
};

/// All that goes into one query's results.
struct AttentionRow {
  const double *query;
  const Tokens &keys, &values;
  std::vector<SeenKey> seen;
  /// `peak` is the largest logit, and `total` the sum of the weights. Both
  /// count the sink.
  double sink, peak, total;
  /// The channels of the output, or `lse` alone, before they are rounded.
  std::vector<double> results;
};

/// The freedom that docs/numerics.md gives a kernel for one attention.
class AttentionErrorModel {
public:
  AttentionErrorModel(AttentionOp op, Fp8Cores fp8);

  /// How far each of the row's results may be off. Infinity is no bound.
  struct Errors {
    std::vector<double> worst, likely;
  };
  Errors ofOutput(const AttentionRow &row) const;
  Errors ofLse(const AttentionRow &row) const;

private:
  struct Weights;
  Weights perturb(const AttentionRow &row) const;

  /// The least normal code of each operand.
  double leastQuery, leastKey, leastValue;
  /// Whether each product has the short sums of FP8 tensor cores.
  bool logitsInFp8, outputInFp8;
  /// What a weight is rounded to, and the power of two that the peak becomes.
  FloatFormat weightFormat;
  int weightShift;
};

/// Evaluates the elements at `indices` of one of an attention's results.
Estimates evaluateAttention(mlir::OpResult result,
                            llvm::ArrayRef<Parts> operands,
                            llvm::ArrayRef<int64_t> shape,
                            const Indices &indices, Leeway leeway);

} // namespace lowp::reference

#endif // LOWP_LIB_REFERENCE_ATTENTION_ATTENTION_H
