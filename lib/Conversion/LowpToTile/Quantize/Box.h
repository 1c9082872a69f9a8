//===- Box.h - Kernels that take a tensor a box at a time -------*- C++ -*-===//

#ifndef LOWP_LIB_CONVERSION_LOWPTOTILE_QUANTIZE_BOX_H
#define LOWP_LIB_CONVERSION_LOWPTOTILE_QUANTIZE_BOX_H

#include "BoxPlan.h"

namespace lowp::quantize {

/// The ends of some blocks, as f32 tiles. Both are 0 in an empty block, and NaN
/// in one that holds a NaN.
struct BlockRange {
  Exprs coords;
  Expr mask;
  /// Without `lo`, `hi` is the greatest magnitude.
  Expr lo, hi;
};

enum class Ends : uint8_t { Magnitude, Both };

class Box {
public:
  Box(Builder &b, BoxRequest request);

  /// Runs `body` on each box. It may call the members below.
  void launch(const llvm::Twine &name, llvm::function_ref<void()> body);

  /// The layout in which to compute for one of the request's uses.
  const Layout &layout(unsigned use) const { return plan.uses[use].compute; }
  /// The same with one element for each block, as a `range` has.
  Layout perBlock(unsigned use, llvm::ArrayRef<int64_t> block) const;

  /// Floats come in any layout; `toUse` brings them to `layout(use)`.
  Expr loadFloats(const Buffer &buffer);
  Expr toUse(Expr values, unsigned use) {
    return b.convert(values, layout(use));
  }
  void storeFloats(const Buffer &buffer, Expr values);
  Expr loadCodes(const Buffer &buffer, unsigned use);
  void storeCodes(const Buffer &buffer, Expr codes, unsigned use);

  /// The layout of `loadFloats`, and the same with one element for each row.
  const Layout &floatLayout() const { return plan.floats; }
  Layout rowLayout() const;
  /// Access elements of any type one by one, in the first of those layouts if
  /// `isFull`, and otherwise in the second.
  Expr gather(const Buffer &buffer, bool isFull);
  void scatter(const Buffer &buffer, bool isFull, Expr values);
  /// Puts a scalar in the place of the floats that lie outside the tensor.
  Expr fillOutside(Expr floats, Expr scalar);
  /// Combines the floats of each row, which the box must hold whole.
  Expr reduceRows(tile::Combiner combiner, Expr floats);

  /// The ends of each block of `x`.
  BlockRange range(Expr x, unsigned use, Ends ends);
  /// A `BlockLoader` for tiles in the given layout.
  Expr loadBlocks(const Buffer &part, llvm::ArrayRef<int64_t> block,
                  const Layout &layout);

  /// As `loadBlocks`, but with one element for each block.
  Expr loadOnce(const Buffer &part, llvm::ArrayRef<int64_t> block,
                const Layout &layout);
  /// Stores what `loadOnce` gave for `layout(use)`, for the blocks whose first
  /// element is in this box.
  void storeBlocks(const Buffer &target, Expr values,
                   llvm::ArrayRef<int64_t> block, unsigned use);

  /// The index of each element, as `index / 8` and `index % 8`. The strides
  /// must be dense, with 1 on the use's axis.
  std::pair<Expr, Expr> indexInEights(unsigned use,
                                      llvm::ArrayRef<Expr> strides);

private:
  /// The neighbours that one access takes.
  struct Run {
    unsigned axis = 0;
    int64_t length = 1;
    bool holds(const Segment &segment) const {
      return segment.axis == axis && (1 << segment.high) <= length;
    }
  };
  Run floatRun() const { return {request.lastAxis(), request.vector}; }
  Run codeRun(unsigned use) const {
    return {request.uses[use].axis, request.uses[use].run};
  }

  /// A block that is one element, or one row.
  llvm::SmallVector<int64_t> elementOrRow(bool isElement) const;
  /// The coordinates and the mask of a `gather`.
  std::pair<Exprs, Expr> locateEach(bool isFull);

  using Filter = llvm::function_ref<bool(const Segment &)>;

  bool isWithin(const Segment &segment, llvm::ArrayRef<int64_t> block) const;

  /// The part of an i32 coordinate in the box that the kept segments give.
  Expr position(const Layout &layout, unsigned axis, Filter keep);
  /// Whether the first element of each run lies in the tensor, on the axes that
  /// `block` does not take whole.
  Expr inside(const Layout &layout, Run run,
              llvm::ArrayRef<int64_t> block = {});
  /// The i64 offset of the first element of each run.
  Expr offsets(const Layout &layout, llvm::ArrayRef<Expr> strides, Run run);
  Expr offsets(const Layout &layout, const Buffer &buffer, Run run);
  Exprs blocksOf(const Layout &layout, llvm::ArrayRef<int64_t> block);
  /// Combines the elements of each block, as far as the layout holds them.
  Expr reduce(tile::Combiner combiner, Expr x, llvm::ArrayRef<int64_t> block);

  Builder &b;
  BoxRequest request;
  BoxPlan plan;
  /// In a kernel, the i32 coordinates of the box's first element.
  Exprs origin;
};

} // namespace lowp::quantize

#endif // LOWP_LIB_CONVERSION_LOWPTOTILE_QUANTIZE_BOX_H
