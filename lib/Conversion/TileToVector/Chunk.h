//===- Chunk.h - The part of a tile that one vector holds -------*- C++ -*-===//

#ifndef LOWP_LIB_CONVERSION_TILETOVECTOR_CHUNK_H
#define LOWP_LIB_CONVERSION_TILETOVECTOR_CHUNK_H

#include "lowp/Dialect/Tile/IR/Vectors.h"

namespace lowp::tile {

/// The alignment of 0.
constexpr int64_t kAnyAlignment = int64_t{1} << 30;

/// The largest power of two that divides `value`.
inline int64_t alignmentOf(int64_t value) {
  return (value | kAnyAlignment) & -(value | kAnyAlignment);
}

/// Lane i is the element at `origin` plus the `lanes` that the bits of i pick.
/// Without any, a chunk is one element, and its values are scalars.
struct Chunk {
  /// At the tile's first element.
  static Chunk first(Builder &b, unsigned rank, Bases lanes = {});

  int64_t width() const { return int64_t{1} << lanes.size(); }
  /// One element of it.
  Chunk at(int64_t lane) const;
  Chunk at(Expr lane) const;
  Chunk moved(unsigned axis, int64_t distance) const;
  /// The same with coordinate 0 on `axis`.
  Chunk without(unsigned axis) const;
  /// What each bit of a lane adds to the sum of coordinates times `strides`.
  Coord steps(llvm::ArrayRef<int64_t> strides) const;

  /// Scalars of i32, and a power of two that divides each.
  Exprs origin;
  Coord alignment;
  Bases lanes;
};

/// The sum of the `steps` that the bits of `lane` pick.
int64_t sumOfSteps(llvm::ArrayRef<int64_t> steps, int64_t lane);

/// The bits of a position in row-major order, from `axis` outwards, as far as
/// they count without a gap. They fill at most `width` lanes.
Bases lanesFrom(llvm::ArrayRef<int64_t> shape, unsigned axis, int64_t width);

/// A part of a coordinate that one loop counts.
struct Digit {
  unsigned axis;
  int64_t stride, count;
};
using Digits = llvm::SmallVector<Digit>;

/// What the bits `taken` leave of `shape`, outermost first.
Digits digitsOf(llvm::ArrayRef<int64_t> shape, llvm::ArrayRef<Coord> taken);
int64_t countOf(llvm::ArrayRef<Digit> digits);
/// Moves a chunk to the place that `index` counts to.
Chunk advanced(Chunk chunk, llvm::ArrayRef<Digit> digits, Expr index);

/// A tile in scratch. Elements of fewer than 8 bits take a byte.
struct TileBuffer {
  /// A scalar if all lanes are one element.
  Expr read(const Chunk &chunk) const;
  /// `values` may also be a scalar, or already be `storedType()`.
  void write(const Chunk &chunk, Expr values) const;

  Expr addressOf(const Chunk &chunk) const;
  mlir::Type storedType() const;

  Expr pointer;
  mlir::Type element;
  /// In elements, and 0 along the axes on which the tile does not change.
  Coord strides;
};

} // namespace lowp::tile

#endif // LOWP_LIB_CONVERSION_TILETOVECTOR_CHUNK_H
