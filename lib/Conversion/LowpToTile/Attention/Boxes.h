//===- Boxes.h - Tiles of k and v, as wgmma reads them ----------*- C++ -*-===//
//
// Bulk copies bring each tile, a page at a time if need be. Where the product
// takes another type, or is of 8-bit values, whose keys must be contiguous, the
// staging warps then move it to a second ring.
//
//===----------------------------------------------------------------------===//

#ifndef LOWP_LIB_CONVERSION_LOWPTOTILE_ATTENTION_BOXES_H
#define LOWP_LIB_CONVERSION_LOWPTOTILE_ATTENTION_BOXES_H

#include "Attention.h"

namespace lowp::attention {

/// The same placement with a first axis of size 1, as a group's tiles have.
Layout withUnitAxis(Layout layout);

/// Puts the fetch that gives `buffer` on a ring, and returns `buffer`.
Expr onRing(Expr buffer, int64_t number, int64_t stages);

/// Inside a kernel.
class Boxes {
public:
  /// `operand` is the call's k or v. It takes `ring` and the number after it.
  Boxes(const Call &call, const Tiling &tiling, const Place &place,
        const Operand &operand, int64_t ring);

  /// [1, keys, channels], or [1, channels, keys] if `transposes`. There, each
  /// 16 keys lie as `Tiling::weights` has them, and each 16 channels as
  /// `Tiling::product` undoes.
  Expr fetch(Expr first) const;
  /// Clears the keys of a fetched tile that are past their sequence's end.
  void clearMissing(Expr tile, Expr first) const;

  const int64_t ring;

private:
  llvm::SmallVector<mlir::Value> locate(Expr first) const;
  Expr widened(Expr raw) const;
  Expr transposed(Expr raw) const;

  const Call &call;
  const Tiling &tiling;
  const Place &place;
  const Operand &operand;
  Builder &b;
  mlir::Type stored, shared;
  bool transposes;
  /// The channels in the two rings, and the keys of one copy.
  int64_t columns, rawColumns, height;
  Expr map;
};

} // namespace lowp::attention

#endif // LOWP_LIB_CONVERSION_LOWPTOTILE_ATTENTION_BOXES_H
