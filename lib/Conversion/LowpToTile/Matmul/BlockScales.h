//===- BlockScales.h - Scales on their way to the tensor cores --*- C++ -*-===//
//
// An instruction takes its scales in chunks of 128 rows by 4. From the
// cheapest:
//
//     in chunks already   by bulk copies; `prepare` or a quantize wrote them so
//     in aligned rows     by asynchronous copies of four scales each
//     any other way       a byte at a time, through registers
//
//===----------------------------------------------------------------------===//

#ifndef LOWP_LIB_CONVERSION_LOWPTOTILE_MATMUL_BLOCKSCALES_H
#define LOWP_LIB_CONVERSION_LOWPTOTILE_MATMUL_BLOCKSCALES_H

#include "Weights.h"

#include "lowp/Dialect/Plan/IR/ScaledFormat.h"

namespace lowp::matmul {

class BlockScales {
public:
  /// On the host. A note about a copy names the operand `what`.
  BlockScales(FunctionLowering &lowering, const plan::ScaledFormat &format,
              const plan::WeightSource &source, const Weights &operand,
              llvm::StringRef what);

  /// Inside a kernel: what fetches the scales of `rows` for one step, as
  /// [1, whole chunks of rows, scales]. `startsChunk` says that the first row
  /// is a multiple of their count.
  std::function<Expr(Expr)> fetcher(const Tiling &tiling, const Rows &rows,
                                    bool startsChunk) const;

  /// Inside a kernel: whether any scale may have a sign. `prepare` finds that
  /// out for a weight.
  Expr mayBeNegative() const;

private:
  void prepare(FunctionLowering &lowering, const plan::WeightSource &source);
  void align(FunctionLowering &lowering, llvm::StringRef what);
  Expr offsetOfRow(const Rows &rows, Expr row) const;

  Builder &b;
  const Weights &operand;
  int64_t block;
  bool isGathered, takesSigns;
  /// The instruction's scales in a row, as an i64.
  Expr count;
  Buffer scales;
  /// Points to an i32 that is 0 if no prepared scale has a sign. May be null.
  Expr foundSign;
};

} // namespace lowp::matmul

#endif // LOWP_LIB_CONVERSION_LOWPTOTILE_MATMUL_BLOCKSCALES_H
