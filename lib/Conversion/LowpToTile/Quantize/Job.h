//===- Job.h - Quantize ops that read one tensor ----------------*- C++ -*-===//

#ifndef LOWP_LIB_CONVERSION_LOWPTOTILE_QUANTIZE_JOB_H
#define LOWP_LIB_CONVERSION_LOWPTOTILE_QUANTIZE_JOB_H

#include "BoxPlan.h"

namespace lowp::quantize {

/// A box takes its rows from the inner axes first, so a short dynamic one would
/// leave it mostly empty. The host then exchanges that axis for a longer one
/// that has the same blocks, which only reorders sizes and strides.
struct AxisExchange {
  Exprs apply(Exprs values) const;
  Buffer apply(Buffer buffer) const;

  /// The source's, before the exchange.
  Exprs sizes;
  unsigned inner = 0;
  llvm::SmallVector<unsigned> outer;
};

/// A quantize of `source` or of a transpose of it. Kernels go through the
/// source as it lies, so all blocks and buffers here have the source's axes.
struct Job {
  explicit Job(QuantizeOp op);

  /// Reorders one thing for each axis of the op's input.
  template <typename T>
  llvm::SmallVector<T> bySource(llvm::ArrayRef<T> values) const {
    llvm::SmallVector<T> result(values);
    for (auto [axis, value] : llvm::zip_equal(order, values))
      result[axis] = value;
    return result;
  }
  /// Applies `exchange` too.
  Buffer bySource(Buffer buffer) const;

  QTensorType type() const { return QuantizeOp(op).getType(); }
  bool computesGlobal() const;
  /// The strides that give an element's row-major index in the op's input.
  Exprs indexStrides() const;

  /// Finds memory for the op's parts, and sets the members below. The source's
  /// sizes are those of `exchange`.
  void define(FunctionLowering &lowering);

  QuantizeOp op;
  mlir::Value source;
  /// Axis `d` of the op's input is axis `order[d]` of the source.
  llvm::SmallVector<int64_t> order;
  llvm::SmallVector<int64_t> block, globalBlock;
  AxisExchange exchange;

  /// Where to read each part, with the op's own axes.
  Buffers parts;
  /// A given part that the function returns, or that the qtensor stores in
  /// another way, and so must be copied.
  struct Copy {
    size_t part;
    Buffer from, to;
    llvm::SmallVector<int64_t> block;
  };
  /// `global` has one element for each `globalBlock`.
  Buffer codes, scale, shift, global;
  llvm::SmallVector<Copy, 1> copies;
};

using Jobs = llvm::SmallVector<Job, 1>;

/// A request for a kernel of scalar accesses to `source`.
BoxRequest requestFor(llvm::ArrayRef<Job> jobs, const Buffer &source,
                      bool wholeBlocks);

/// The exchange that suits all of the jobs.
AxisExchange findExchange(llvm::ArrayRef<Job> jobs, const Buffer &source);

/// The jobs, in order and with `op` among them, that share their kernels.
Jobs findSharers(QuantizeOp op, FunctionLowering &lowering);

} // namespace lowp::quantize

#endif // LOWP_LIB_CONVERSION_LOWPTOTILE_QUANTIZE_JOB_H
