//===- Contraction.h - One sum of products, in f64 --------------*- C++ -*-===//

#ifndef LOWP_LIB_REFERENCE_EINSUM_CONTRACTION_H
#define LOWP_LIB_REFERENCE_EINSUM_CONTRACTION_H

#include "../Estimates.h"
#include "../Parts.h"

namespace lowp::reference {

/// An einsum's operand, or a product of some, with one label for each axis.
struct Factor {
  /// Each label that it varies with, once.
  std::string followed() const;

  Parts parts;
  std::string labels;
  /// Null for a plain tensor.
  QTensorType type = {};
};

/// What one output element's terms add up to.
struct TermSums {
  /// The einsum's real value.
  double exact = 0;
  /// The sum of the terms' magnitudes.
  double magnitude = 0;
  /// The same, but a factor that is subnormal to a tensor core counts as the
  /// least normal number, by whose exponent it is aligned.
  double aligned = 0;
  /// The sum in order, cut to f32's precision after each term.
  double truncated = 0;
  /// How far `exact` moves if the scaled operand is rounded to the compute
  /// type.
  double roundingShift = 0;
  /// What `Fp8Sums` gives, if the recipe has FP8 tensor cores.
  double fp8Error = 0;
  double fp8Noise = 0;
};

/// The precision of a double, in bits.
inline constexpr int kNoRounding = 53;

/// The roundings of a kernel that a sum emulates.
struct Recipe {
  /// The precision in bits that a scaled operand is rounded to.
  int operandPrecision = kNoRounding;
  /// The most terms that FP8 tensor cores add before their sum moves to f32, or
  /// 0 if they are not used. They take exactly two factors.
  int64_t fp8Run = 0;
};

/// Sums over the labels that `output` lacks, for its elements at `indices`, in
/// time proportional to their number. `equation` gives the labels' sizes.
std::vector<TermSums> sumProducts(const Equation &equation,
                                  llvm::ArrayRef<Factor> factors,
                                  llvm::StringRef output,
                                  const Indices &indices, Recipe recipe = {});

/// The same for plain integers, modulo 2^32.
std::vector<double> sumProductsInI32(const Equation &equation,
                                     llvm::ArrayRef<Factor> factors,
                                     llvm::StringRef output,
                                     const Indices &indices);

} // namespace lowp::reference

#endif // LOWP_LIB_REFERENCE_EINSUM_CONTRACTION_H
