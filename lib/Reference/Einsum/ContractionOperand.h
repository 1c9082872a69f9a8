//===- ContractionOperand.h - Reading an einsum's operand -------*- C++ -*-===//

#ifndef LOWP_LIB_REFERENCE_EINSUM_CONTRACTIONOPERAND_H
#define LOWP_LIB_REFERENCE_EINSUM_CONTRACTIONOPERAND_H

#include "Contraction.h"
#include "Fp8Sums.h"

namespace lowp::reference {

/// How many terms are read at once.
inline constexpr int64_t kTileTerms = 256;

/// Places in an operand's codes, in its scales and in its global scales.
struct Places {
  std::vector<int64_t> elements;
  std::vector<int64_t> blocks;
  std::vector<int64_t> globals;
};

/// Some terms of one operand, or of a product of several.
struct TermRun {
  double values[kTileTerms];
  /// Their magnitudes, as `TermSums::aligned` counts them.
  double aligned[kTileTerms];
  /// Only from a reader that feeds FP8 tensor cores.
  Fp8Term fed[kTileTerms];
};

/// Reads the real values of an operand.
class OperandReader {
public:
  OperandReader(const Factor &factor, bool feedsFp8)
      : type(factor.type), parts(factor.parts), labels(factor.labels),
        feedsFp8(feedsFp8) {}

  /// Whether the operand varies with `label`.
  bool follows(char label) const {
    size_t axis = labels.find(label);
    return axis != llvm::StringRef::npos && parts[0].getShape()[axis] != 1;
  }

  /// For each row-major index into the space of `some` labels, where that leads
  /// with all other labels at 0. Places of disjoint labels add up.
  Places locate(llvm::StringRef some, llvm::ArrayRef<int64_t> sizes,
                llvm::ArrayRef<int64_t> indices) const;

  /// Reads the values at `bases[which] + offsets`.
  void read(const Places &bases, size_t which, const Places &offsets,
            TermRun &terms) const;

private:
  void dequantize(const Places &bases, size_t which, const Places &offsets,
                  TermRun &terms) const;

  QTensorType type;
  const Parts &parts;
  llvm::StringRef labels;
  bool feedsFp8;
};

} // namespace lowp::reference

#endif // LOWP_LIB_REFERENCE_EINSUM_CONTRACTIONOPERAND_H
