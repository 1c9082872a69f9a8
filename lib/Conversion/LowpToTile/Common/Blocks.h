//===- Blocks.h - Blocks of elements and their quantization -----*- C++ -*-===//

#ifndef LOWP_LIB_CONVERSION_LOWPTOTILE_COMMON_BLOCKS_H
#define LOWP_LIB_CONVERSION_LOWPTOTILE_COMMON_BLOCKS_H

#include "Buffer.h"

namespace lowp {

/// A block's length as a divisor of coordinates, all of which are below
/// `INT32_MAX`. That stands for `*` too.
int64_t cappedBlock(int64_t block);

/// The number of blocks along each axis. `block` is as in a qtensor's type, or
/// is a part's `getPartBlock`, which gives the sizes of that part.
Exprs countBlocks(Builder &b, llvm::ArrayRef<Expr> sizes,
                  llvm::ArrayRef<int64_t> block);

/// The coordinates of the block that holds each element.
Exprs blockCoords(Coords coords, llvm::ArrayRef<int64_t> block);

/// From a qtensor's coordinates to those of one of its parts. `block` is that
/// part's `getPartBlock`.
Exprs partCoords(Builder &b, llvm::ArrayRef<int64_t> block, Coords coords);
/// The other way: the first of the elements that share the part's at `coords`.
Exprs firstElementOf(Builder &b, llvm::ArrayRef<int64_t> block, Coords coords);

/// Requires that the parts after the codes have one element for each block, or
/// for each index of the global axes. `owner` names them in the message.
void requireBlockCounts(QTensorType type, llvm::ArrayRef<Buffer> parts,
                        const llvm::Twine &owner);

/// The block of elements that share a global scale.
llvm::SmallVector<int64_t> globalBlock(QTensorType type);

/// The global scales with the qtensor's rank: one for each `globalBlock`.
Buffer spreadGlobal(QTensorType type, const Buffer &global);

/// What some blocks store beside their codes, as f32 tiles of one layout. Those
/// that the format lacks are null.
struct BlockNumbers {
  Expr scale;
  /// The zero point or the offset.
  Expr shift;
  Expr global;
  /// If the scale is a power of two, its E8M0 code as an i8.
  Expr exponent;
};

/// Loads as `loadValues` does, from a buffer with one element for each block.
using BlockLoader =
    llvm::function_ref<Expr(const Buffer &, llvm::ArrayRef<int64_t> block)>;

BlockNumbers loadBlockNumbers(QTensorType type, llvm::ArrayRef<Buffer> parts,
                              BlockLoader load);

/// The same for the blocks that hold the elements at `coords`. The mask is a
/// tile.
BlockNumbers loadBlockNumbers(QTensorType type, llvm::ArrayRef<Buffer> parts,
                              Coords coords, Expr mask);

/// The f32 values of codes, which are as `loadValues` gives them.
Expr dequantizeCodes(QTensorType type, Expr codes, const BlockNumbers &numbers);

/// Inside a kernel: the f32 values of the elements at `coords`, with the bits
/// of `lowp.dequantize`. They are unspecified where the mask, a tile, is false.
Expr loadDequantized(Builder &b, QTensorType type, llvm::ArrayRef<Buffer> parts,
                     Coords coords, Expr mask);

} // namespace lowp

#endif // LOWP_LIB_CONVERSION_LOWPTOTILE_COMMON_BLOCKS_H
