//===- Panels.h - Weights as a CPU's matmul reads them ----------*- C++ -*-===//
//
// Each lane of a vector is a column of the result, so no sum is ever added
// across lanes. A panel is two registers of columns, by all of k:
//
//     codes:    [batch][panel][k / run][column][run]
//     scales:   [batch][panel][k / period][column]     shifts likewise
//     globals:  [batch][panel][column]
//
// A run of integer or E2M1 codes fills 32 bits, and other runs are one element.
// Signed codes have their top bit flipped, and six bits take a byte.
//
//===----------------------------------------------------------------------===//

#ifndef LOWP_CONVERSION_LOWPTOTILE_MATMUL_CPU_PANELS_H
#define LOWP_CONVERSION_LOWPTOTILE_MATMUL_CPU_PANELS_H

#include "../Weights.h"

namespace lowp::matmul {

/// The k of one step, and what K is padded to a multiple of.
constexpr int64_t kCpuStep = plan::kMaxGroup, kCpuUnit = 32;

class Panels {
public:
  /// `claim` finds memory for some bytes. `source` must outlive this.
  Panels(Builder &b, const plan::WeightSource &source, const Buffers &parts,
         llvm::function_ref<Expr(Expr)> claim);

  /// These launch kernels whose names begin with `name`.
  void pack(const std::string &name) const;
  void unpack(const std::string &name) const;

  // Inside a kernel. A panel is an i64 that counts through all batches.

  Expr panelOf(Expr batch, Expr n) const {
    return batch.i64() * count + (n / width).i64();
  }

  /// Vectors of f32 for one group. Those that the format lacks are null.
  struct Numbers {
    /// The integer that a stored code has for 0.
    Expr pivot;
    Expr scale, floatZero, offset;
    /// What is left to multiply the sums by, but for a global scale.
    Expr factor() const { return offset ? Expr() : scale; }
  };
  /// This and `loadCodes` prefetch what is `ahead` steps further.
  Numbers loadNumbers(Expr panel, Expr k, int64_t ahead) const;
  Expr globalsOf(Expr panel) const;

  /// The stored vectors of `depth` codes from `k`, all of them whole runs.
  Exprs loadCodes(Expr panel, Expr k, int64_t depth, int64_t ahead) const;
  /// One of those as a vector of f32 for each k of its run.
  Exprs decode(Expr stored, const Numbers &numbers) const;
  /// One of 4-bit codes as four vectors of two bf16, whose k are 4 apart.
  Exprs lookUpPairs(Expr stored, const Numbers &numbers) const;

  Operand codes;
  plan::WeightFormat format;
  int64_t width, period, run;

private:
  /// Of one stored code.
  int64_t bits() const;
  Expr codeOffset(Expr panel, Expr column, Expr k) const;
  Expr numberOffset(Expr panel, Expr column, Expr k) const;
  /// Flips the top bit of signed codes.
  Expr flipped(Expr values) const;
  void packStep(Expr batch, Expr firstN, Expr firstK) const;

  Builder &b;
  Buffers parts;
  QTensorType type;
  /// All i64: the panels of a batch, K, and the groups of a column.
  Expr count, paddedK, groups;
  /// One for each part.
  Exprs planes;
};

} // namespace lowp::matmul

#endif // LOWP_CONVERSION_LOWPTOTILE_MATMUL_CPU_PANELS_H
