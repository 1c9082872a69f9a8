//===- Attention.h - What an attention's kernels are made from --*- C++ -*-===//

#ifndef LOWP_LIB_CONVERSION_LOWPTOTILE_ATTENTION_ATTENTION_H
#define LOWP_LIB_CONVERSION_LOWPTOTILE_ATTENTION_ATTENTION_H

#include "../Function/FusedResults.h"
#include "Operand.h"
#include "Tiling.h"

namespace lowp::attention {

/// One call of an attention, as host values.
struct Call {
  /// As an i32.
  Expr size(char label) const { return sizes.at(label); }

  AttentionOp op;
  Builder &b;
  Recipe recipe;
  Operand q, k, v, queryLengths, keyLengths, queryStarts, keyStarts, pages,
      bias, sinks, output, lse;
  Point sizes;
  /// The query heads of a key head, and the keys that a sequence has room for.
  Expr group, keyRoom;

  /// What the kernels make of the output, with its labels.
  bool storesOutput = true;
  llvm::SmallVector<std::pair<QuantizeOp, Operand>, 1> quantizes;
  llvm::SmallVector<Operand, 1> amaxes;
};

/// Blocks that share out the keys each give a result for their own. These have
/// the results' axes after one labelled `kPartLabel`, and `lse` is in base 2.
struct Parts {
  Expr count;
  Operand output, lse;
};
inline constexpr char kPartLabel = '#';
inline constexpr int64_t kMostParts = 64;

/// The rows of a block, as tiles of one layout.
struct Rows {
  /// Where they lie in q and in the results.
  Point point;
  /// Their places among the sequence's queries.
  Expr query;
  /// Whether they are in the results, and whether they also exist.
  Expr areStored, exist;
};

/// Inside a kernel: the work of its block, as i32 scalars.
class Place {
public:
  /// `tiles` is what `countTiles` gave, and `parts` is a host value too.
  Place(const Call &call, const Tiling &tiling, Expr block, Expr tiles,
        Expr parts);
  /// On the host: the tiles of one key head, as an i64. With packed sequences
  /// some may be idle.
  static Expr countTiles(const Call &call, const Tiling &tiling);

  /// Rows run along the first axis of `layout`.
  Rows rows(const Layout &layout) const;
  /// The mask and the window show a query the keys from the first of these up
  /// to the second.
  std::pair<Expr, Expr> shownTo(Expr query) const;
  /// Whether a key of the tile from `first` is to be read. Pages that a window
  /// has passed may hold anything.
  Expr isRead(Expr first, Expr key) const;
  /// Where the tile of keys from `first` lies in k and v. They run along
  /// `axis`.
  Point findKeys(Expr first, const Layout &layout, unsigned axis) const;

  /// `firstKey` is where the sequence's keys start, unless they are in pages.
  Expr sequence, keyHead, part, firstKey;
  /// The sequence's keys, and the steps over them that this block takes.
  Expr keyCount, begin, end;
  /// No row is shown a key before this one.
  Expr firstShown;
  /// Every row is shown the keys from the first of these up to the second.
  std::pair<Expr, Expr> shownToAll;

private:
  void findPadded(Expr index, Expr tiles);
  Expr foldStarts(const Operand &starts, Expr count, Expr room,
                  tile::Combiner combiner, Expr identity,
                  llvm::function_ref<Expr(Expr, Expr)> term) const;
  void findPacked(Expr index);
  void findSteps(Expr parts);
  Expr findPages(Expr first, const Layout &layout, unsigned axis) const;

  const Call &call;
  const Tiling &tiling;
  Builder &b;
  Expr tile, firstQuery, storedQueries, queryCount;
};

/// What a block's rows have summed. A key's weight is `exp2(logit - base)`, for
/// a logit in base 2.
struct Sums {
  /// Before any key.
  static Sums start(const Call &call, const Tiling &tiling);
  /// As a loop carries them.
  Exprs pack() const;
  static Sums unpack(const Call &call, llvm::ArrayRef<Expr> state);

  /// In `Tiling::perRow`. Without any key, it is minus infinity.
  Expr base;
  /// The weights that each thread of a row has seen.
  Expr total;
  /// Only where v has scales along its keys: the largest product of a weight
  /// and its scale, over 2 to the power of `Recipe::weightShift`.
  Expr largest;
  /// The power of two at or above that, which `outputs` are in units of.
  Expr unit() const;
  /// Runs of channels, in `Tiling::output`.
  Exprs outputs;
};

/// Inside a kernel: calls `addTile` with the first key of each of the block's
/// tiles, in a loop of so many `stages`.
Sums sumOverTiles(const Call &call, const Tiling &tiling, const Place &place,
                  int64_t stages,
                  llvm::function_ref<void(Expr, Sums &)> addTile);

/// Inside a kernel.
Sums emitWarpLoop(const Call &call, const Tiling &tiling, const Place &place);
Sums emitCpuLoop(const Call &call, const Tiling &tiling, const Place &place);
Sums emitGroupLoop(const Call &call, const Tiling &tiling, const Place &place);
void emitResults(const Call &call, const Tiling &tiling, const Place &place,
                 const Parts &parts, const Sums &sums);

/// Launches the kernel that makes the results from their parts.
void launchMerge(const Call &call, const Parts &parts, const llvm::Twine &name);

/// `exp2(logits - base)`, which is 0 where both are minus infinity. `base` is
/// broadcast.
Expr weigh(Expr logits, Expr base);

} // namespace lowp::attention

#endif // LOWP_LIB_CONVERSION_LOWPTOTILE_ATTENTION_ATTENTION_H
