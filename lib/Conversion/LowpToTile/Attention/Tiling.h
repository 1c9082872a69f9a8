//===- Tiling.h - An attention's instructions and tiles ---------*- C++ -*-===//
//
// A block takes some rows of one key head of one sequence, where a row is a
// query and one of the query heads that share that key head. Each warp has rows
// of its own and all keys, so no sum ever leaves its warp. Where registers are
// short, some warps may have the same rows and share out the channels of their
// outputs.
//
//===----------------------------------------------------------------------===//

#ifndef LOWP_LIB_CONVERSION_LOWPTOTILE_ATTENTION_TILING_H
#define LOWP_LIB_CONVERSION_LOWPTOTILE_ATTENTION_TILING_H

#include "../Common/Buffer.h"
#include "lowp/Dialect/Tile/IR/MmaTable.h"

namespace lowp::attention {

using tile::Layout;

/// How one of the two products is formed.
struct Product {
  /// What the tensor cores are given, as a user writes types. A CPU has f32,
  /// and no instruction.
  mlir::Type left, right;
  const tile::MmaInstruction *instruction = nullptr;
};

/// What the op's types and the target decide.
struct Recipe {
  Recipe(AttentionOp op, const TargetInfo &target, bool byGroups);

  /// Whether an f16 operand of the logits becomes two bf16.
  bool splitsHalves() const {
    return logits.left.isBF16() && (query.isF16() || key.isF16());
  }

  bool usesTensorMemory() const {
    return logits.instruction && logits.instruction->usesTensorMemory();
  }

  /// Whether warp groups form the products.
  bool byGroups;
  /// Whether each logit gets a bias or a cap, and each weight a scale of v.
  bool reworksLogits, scalesWeights;
  /// The operands' elements or codes.
  mlir::Type query, key, value;
  /// Queries by keys, and weights by values.
  Product logits, output;
  /// The largest weight is 2 to this power when it is rounded.
  int weightShift;
  /// The sizes of a head of q and k, and of v.
  int64_t depth, width;
  /// The rows of a page: 0 without pages, and 1 if they are dynamic.
  int64_t pageRows = 0;
};

/// The fewest elements, from `columns` up, that a row of boxes can have.
int64_t boxColumns(int64_t columns, mlir::Type element);

struct Tiling {
  /// For key heads that have at most `mostRows` rows.
  Tiling(const Recipe &recipe, int64_t mostRows, const TargetInfo &target);

  /// Whether so few rows leave the GPU idle unless blocks share out the keys.
  bool splitsKeys() const { return rows <= mostSplitRows; }
  static constexpr int64_t kFewestRows = 16, kMostSplitRows = 64;
  /// The same on a CPU, whose tiles may have any power of two of rows.
  static constexpr int64_t kUsualCpuRows = 4, kMostSplitCpuRows = 16;
  /// The slots of tiles that staging warps have yet to move.
  static constexpr int64_t kRawStages = 2;

  int64_t warps, rows, keys, stages, mostSplitRows = kMostSplitRows;
  int64_t channelWarps = 1;
  /// Whether the queries lie in shared memory, and not in registers.
  bool sharesQueries = false;
  /// Whether threads turn v on its way there, so that its keys are neighbours.
  bool turnsValues = false;
  /// What shared memory holds of k and v. Where several warps would each widen
  /// all of a tile, the block does that once, on the way there.
  mlir::Type sharedKey, sharedValue;
  /// The head sizes, padded with zeros to whole fragments.
  int64_t depth, width;
  /// [rows, keys], and what is left of it for one key and for one row.
  Layout scores, perRow, perKey;
  /// [rows, a run of channels].
  Layout output;
  /// For warps: [rows, depth], [keys, one fragment's depth] and [a run of
  /// channels, keys]. A CPU has [rows, depth], [keys, depth] and [keys, width].
  Layout query, key, value;
  /// What `scores` becomes, to be an operand of a group or a wave. For groups,
  /// also the true channels of the sums that this gives.
  Layout weights, product;

private:
  void chooseForCpu(const Recipe &recipe, int64_t mostRows);
  void chooseForGpu(const Recipe &recipe, int64_t mostRows,
                    const TargetInfo &target);
  void chooseForWarps(const Recipe &recipe, const TargetInfo &target);
  /// Gives the `channelWarps` of the same rows a run of `channels` each.
  void shareOutChannels(int64_t channels);
  void chooseForWaves(const Recipe &recipe, const TargetInfo &target);
  void chooseForGroups(const Recipe &recipe, const TargetInfo &target);
  Layout inAllWarps(Layout fragment) const;
  Layout byRows(Layout fragment, int64_t columns) const;
};

} // namespace lowp::attention

#endif // LOWP_LIB_CONVERSION_LOWPTOTILE_ATTENTION_TILING_H
