//===- Softmax.h - The online softmax over tiles of keys --------*- C++ -*-===//
//
// Each step forms a tile of logits in base 2, raises each row's base to suit
// its largest, and rounds the weights for the second product. That product
// starts from zero, and one f32 multiply-add both rescales the old sums and
// adds it. So no tensor core ever holds more than a tile's worth.
//
//===----------------------------------------------------------------------===//

#ifndef LOWP_LIB_CONVERSION_LOWPTOTILE_ATTENTION_SOFTMAX_H
#define LOWP_LIB_CONVERSION_LOWPTOTILE_ATTENTION_SOFTMAX_H

#include "Attention.h"

namespace lowp::attention {

/// Exactly, as the sum of one tile or two.
Exprs widenTo(Expr codes, mlir::Type from, mlir::Type to);

/// Whether the mask, the window or the keys' end may cut a tile.
enum class Cut : uint8_t { Never, Sometimes, Mostly };

/// Inside a kernel. `first` is always the first key of a tile.
class Softmax {
public:
  Softmax(const Call &call, const Tiling &tiling, const Place &place);

  /// A scalar: whether the block may take tiles as `Cut::Never`, if it has
  /// keys.
  Expr allowsUncutTiles() const;

  /// What the first product takes of the block's rows.
  Exprs loadQueries(const Layout &layout, int64_t vector) const;

  /// The scales of a tile's keys in shared memory, or null if they have none.
  Expr stageScales(const Operand &operand, Expr first, int64_t warps) const;
  struct Keys {
    Expr first;
    Cut cut;
    /// From `stageScales`.
    Expr keyScales, valueScales;
  };

  struct Step {
    /// In f32, and what the old outputs are to be multiplied by.
    Expr weights, kept;
  };
  /// Updates all of `sums` but the outputs, from f32 sums of products of codes.
  Step weighTile(Expr products, const Keys &keys, Sums &sums) const;
  /// The operand of the second product.
  Expr round(Expr weights) const;
  /// One run of `Sums::outputs`, with a tile's `product` added.
  Expr addProduct(Expr output, Expr kept, Expr product) const;

private:
  Expr number(double value) const { return b.real(b.getF32Type(), value); }

  Expr toScores(Expr tile) const { return b.broadcast(tile, tiling.scores); }

  double constantFactor() const;
  bool hasNoNegativeFactor() const;
  Expr loadFactors(const Layout &perRow) const;
  Expr addBias(Expr logits, Expr first) const;
  Expr hideKeys(Expr logits, const Keys &keys) const;
  Expr finishLogits(Expr products, const Keys &keys) const;
  Expr chooseBase(Expr top) const;
  Step weighBounded(Expr products, Sums &sums) const;
  Expr weighFolded(Expr products, Sums &sums) const;
  void foldValueScales(Expr scales, Step &step, Sums &sums) const;

  const Call &call;
  mutable AttentionOp op;
  Builder &b;
  const Recipe &recipe;
  const Tiling &tiling;
  const Place &place;
  /// Whether uncut tiles take the rows' factors in the same multiply-add as the
  /// base. A factor's sign is then in its query.
  bool folds = false;
  /// Whether a few scales then limit all of a block's logits.
  bool hasBound = false;
  /// What takes a row's sums of codes to its logits, or to the angles of a cap.
  Expr rowFactors;
};

} // namespace lowp::attention

#endif // LOWP_LIB_CONVERSION_LOWPTOTILE_ATTENTION_SOFTMAX_H
