//===- Tiling.cpp - An attention's instructions and tiles -----------------===//

#include "Tiling.h"

using namespace mlir;

namespace lowp::attention {

static constexpr int64_t kTallest = 128, kSmallSlotBytes = 16 << 10;

/// Takes the operands as they are if it may, and else widens both.
static Product chooseProduct(Type left, Type right, bool exact,
                             const TargetInfo &target, bool byGroups) {
  tile::Issuer issuer = byGroups ? tile::Issuer::Group : tile::Issuer::Warp;
  if (!exact || !isNarrowFloat(right))
    if (const tile::MmaInstruction *row =
            tile::selectMma(left, right, target, issuer))
      return {left, right, row};
  mlir::Builder b(left.getContext());
  Type wide =
      left.isBF16() || right.isBF16() ? b.getBF16Type() : b.getF16Type();
  return {wide, wide, tile::selectMma(wide, wide, target, issuer)};
}

Recipe::Recipe(AttentionOp op, const TargetInfo &target, bool byGroups)
    : byGroups(byGroups), reworksLogits(op.getBias() || op.getSoftcapAttr()),
      scalesWeights(op.getTerms()[2].scalesVaryAlong(AttentionOp::kKeyLabels)),
      query(getStoredElement(op.getQ().getType())),
      key(getStoredElement(op.getK().getType())),
      value(getStoredElement(op.getV().getType())),
      depth(getTensorShape(op.getQ().getType()).back()),
      width(getTensorShape(op.getV().getType()).back()) {
  bool exact = op.getAccumulate() == Accumulate::Exact;
  logits = chooseProduct(query, key, exact, target, byGroups);
  output = chooseProduct(Float8E4M3FNType::get(op.getContext()), value, exact,
                         target, byGroups);
  // Each leaves room for half a power more. bf16 has f32's range.
  weightShift = output.left.isBF16() ? 0 : output.left.isF16() ? 14 : 8;
  if (target.cpu) {
    Type f32 = Float32Type::get(op.getContext());
    logits = output = {f32, f32};
    weightShift = 0;
  }
  if (op.getPages())
    pageRows = std::max<int64_t>(getTensorShape(op.getK().getType())[1], 1);
}

/// The fragments in which a thread reads whole words of this type.
static const tile::Fragments &fragmentsFor(Type stored) {
  bool isByte = tile::elementBits(stored) == 8;
  return tile::lookupMma(isByte ? "mma.m16n8k32.s8.s8" : "mma.m16n8k16.f16")
      ->fragments;
}

static int64_t padded(int64_t size, int64_t unit) {
  return llvm::divideCeilSigned(size, unit) * unit;
}

int64_t boxColumns(int64_t columns, Type element) {
  int64_t widest = 1024 / tile::elementBits(element);
  if (columns > widest)
    return padded(columns, widest);
  return static_cast<int64_t>(
      llvm::PowerOf2Ceil(std::max(columns, widest / 4)));
}

/// A transposing read moves 16 bits as one, so it gives a thread two
/// neighbouring channels of bytes. All other channels are then twice as far.
/// `place` is the bit of a register's number that tells the two apart.
static void pairChannels(Layout &layout, unsigned axis, int place) {
  for (tile::Coord &basis :
       llvm::concat<tile::Coord>(layout.registers, layout.lanes))
    basis[axis] *= 2;
  layout.registers.insert(layout.registers.begin() + place,
                          tile::along(2, axis, 1));
}

Layout Tiling::inAllWarps(Layout fragment) const {
  fragment.warps.assign(llvm::Log2_64(warps), {0, 0});
  return fragment;
}

Layout Tiling::byRows(Layout fragment, int64_t columns) const {
  fragment.warps =
      tile::basesAlong(2, 0, kFewestRows, kFewestRows * warps / channelWarps);
  fragment.warps.resize(llvm::Log2_64(warps), {0, 0});
  return fragment.resized(0, rows).resized(1, columns);
}

Tiling::Tiling(const Recipe &recipe, int64_t mostRows,
               const TargetInfo &target) {
  if (target.cpu)
    chooseForCpu(recipe, mostRows);
  else
    chooseForGpu(recipe, mostRows, target);
  perRow = scores.resized(1, 1);
  perKey = scores.resized(0, 1);
}

void Tiling::chooseForGpu(const Recipe &recipe, int64_t mostRows,
                          const TargetInfo &target) {
  rows = static_cast<int64_t>(
      llvm::PowerOf2Ceil(std::clamp(mostRows, kFewestRows, kTallest)));
  if (target.isAmd())
    return chooseForWaves(recipe, target);
  if (recipe.byGroups)
    chooseForGroups(recipe, target);
  else
    chooseForWarps(recipe, target);
  // The logits' sums are the next product's operand as they lie. In this order
  // each four of them become a word of FP8.
  Layout sums = recipe.output.instruction->fragments.c;
  if (!recipe.byGroups || isNarrowFloat(recipe.output.left))
    sums.registers.insert(sums.registers.begin() + 1, {0, sums.shape()[1]});
  scores = byRows(sums, keys);
}

void Tiling::chooseForCpu(const Recipe &recipe, int64_t mostRows) {
  rows = static_cast<int64_t>(
      llvm::PowerOf2Ceil(std::clamp<int64_t>(mostRows, 1, kTallest)));
  mostSplitRows = kMostSplitCpuRows;
  warps = stages = 1;
  keys = 64;
  sharedKey = sharedValue = recipe.logits.right;
  depth = padded(recipe.depth, 16);
  width = padded(recipe.width, 16);
  auto inOrder = [](int64_t height, int64_t columns) {
    return Layout::inOrder({height, columns}, tile::kMaxWarps);
  };
  scores = inOrder(rows, keys);
  output = inOrder(rows, width);
  query = inOrder(rows, depth);
  key = inOrder(keys, depth);
  value = inOrder(keys, width);
}

void Tiling::shareOutChannels(int64_t channels) {
  size_t bit = llvm::Log2_64(warps / channelWarps);
  for (int64_t first = channels; first < channels * channelWarps;
       first *= 2, ++bit)
    value.warps[bit][0] = output.warps[bit][1] = first;
}

void Tiling::chooseForWarps(const Recipe &recipe, const TargetInfo &target) {
  // For Blackwell, ptxas needs some 20 more registers for the same code.
  bool isTight = target.sm >= 100;
  if (isTight && std::max(recipe.depth, recipe.width) > 128) {
    channelWarps = rows == kFewestRows ? 4 : 2;
    rows = std::min(rows, kTallest / channelWarps);
  }
  // Where registers allow, each fragment of keys serves two of queries.
  bool isNarrow = !isTight && std::max(recipe.depth, recipe.width) <= 64 &&
                  !recipe.key.isInteger() &&
                  recipe.key == recipe.logits.right &&
                  recipe.value == recipe.output.right;
  warps = channelWarps * rows / kFewestRows /
          (isNarrow && rows == kTallest ? 2 : 1);
  auto share = [&](Type stored, Type multiplied) {
    return warps >= 4 && tile::elementBits(stored) == 8 ? multiplied : stored;
  };
  sharedKey = share(recipe.key, recipe.logits.right);
  sharedValue = share(recipe.value, recipe.output.right);

  const tile::Fragments &ofKeys = fragmentsFor(sharedKey);
  const tile::Fragments &halves =
      fragmentsFor(Float16Type::get(recipe.key.getContext()));
  depth = padded(recipe.depth, ofKeys.a.shape()[1]);
  width = padded(recipe.width, 16 * channelWarps);
  int64_t keyBytes = (depth * tile::elementBits(sharedKey) +
                      width * tile::elementBits(sharedValue)) /
                     8;
  bool isLarge = std::max(depth, width) > 128 ||
                 (warps == 1 && (64 * keyBytes > kSmallSlotBytes ||
                                 (recipe.scalesWeights && width > 64)));
  isLarge |= isTight && std::max(depth, width) > 64 &&
             (recipe.reworksLogits || recipe.scalesWeights ||
              (sharedKey != recipe.logits.right &&
               sharedValue != recipe.output.right));
  keys = isLarge ? 32 : 64;
  stages = keys * keyBytes <= kSmallSlotBytes ? 3 : 2;

  query = byRows(ofKeys.a, depth);
  key = inAllWarps(ofKeys.b).resized(0, keys);

  value = inAllWarps(halves.b);
  output = halves.c;
  if (tile::elementBits(sharedValue) == 8) {
    pairChannels(value, 0, /*place=*/1);
    pairChannels(output, 1, /*place=*/0);
  }
  int64_t channels = width % (32 * channelWarps) == 0 ? 32 : 16;
  value = value.resized(1, keys).resized(0, channels);
  output = byRows(output, channels);
  shareOutChannels(channels);
}

/// Renumbers n, so that a lane's eight sums in a row are neighbours.
static tile::Fragments withNeighbouringSums(tile::Fragments fragments) {
  auto renumber = [](int64_t &n) { n = n == 1 ? 8 : n / 2; };
  for (tile::Coord &basis : fragments.b.lanes)
    renumber(basis[0]);
  for (tile::Coord &basis :
       llvm::concat<tile::Coord>(fragments.c.registers, fragments.c.lanes))
    renumber(basis[1]);
  return fragments;
}

void Tiling::chooseForWaves(const Recipe &recipe, const TargetInfo &target) {
  constexpr int64_t kSide = 16, kWidestShare = 128, kMostWarps = 8,
                    kMostQueryBits = 1024;
  auto share = [&](Type stored, Type multiplied) {
    return tile::elementBits(stored) == 8 ? multiplied : stored;
  };
  sharedKey = share(recipe.key, recipe.logits.right);
  sharedValue = share(recipe.value, recipe.output.right);
  turnsValues = true;
  keys = 32;
  depth = padded(recipe.depth, kSide);
  int64_t queryBits = depth * tile::elementBits(recipe.logits.left) *
                      (recipe.splitsHalves() && recipe.query.isF16() ? 2 : 1);
  sharesQueries = queryBits > kMostQueryBits;

  // A key may have a scale in k, and one in v.
  auto fits = [&] {
    int64_t slot =
        keys * (depth * tile::elementBits(sharedKey) / 8 + 2 * width + 8);
    return stages * slot + (sharesQueries ? rows * queryBits / 8 : 0) <=
           target.sharedBytesPerBlock;
  };
  for (;; rows /= 2) {
    stages = rows == kTallest ? 2 : 1;
    // Four warps are enough to bring a tile in a few registers each.
    channelWarps = std::max(recipe.width > kWidestShare ? 2 : 1,
                            static_cast<int>(4 * kFewestRows / rows));
    width = padded(recipe.width, kSide * channelWarps);
    warps = rows / kFewestRows * channelWarps;
    if (warps <= kMostWarps && fits())
      break;
  }
  stages = 2;
  if (!fits())
    stages = 1;

  tile::Fragments first =
      withNeighbouringSums(recipe.logits.instruction->fragments);
  tile::Fragments second =
      withNeighbouringSums(recipe.output.instruction->fragments);
  query = byRows(first.a, depth);
  key = inAllWarps(first.b).resized(0, keys);
  scores = byRows(first.c, keys);
  weights = byRows(second.a, keys);
  value = inAllWarps(second.b).resized(1, keys);
  output = byRows(second.c, kSide);
  shareOutChannels(kSide);
}

void Tiling::chooseForGroups(const Recipe &recipe, const TargetInfo &target) {
  constexpr int64_t kWidestRun = 128, kRegisters = 208, kSpareBytes = 1 << 10;
  warps = 2 * tile::kGroupWarps;
  sharesQueries = !recipe.usesTensorMemory();
  sharedKey = recipe.logits.right;
  sharedValue = recipe.output.right;
  int64_t valueBytes = tile::elementBits(sharedValue) / 8;
  bool ofBytes = valueBytes == 1;
  depth = padded(recipe.depth, recipe.logits.instruction->k());
  width = ofBytes ? padded(recipe.width, 32)
                  : boxColumns(recipe.width, sharedValue);
  int64_t channels = width <= kWidestRun ? width
                     : ofBytes           ? width / 2
                                         : std::gcd(width, kWidestRun);

  // Runs cost tensor memory no wait of their own.
  bool isTight = recipe.usesTensorMemory() && width > kWidestRun;
  if (isTight)
    channels = std::gcd(width, kWidestRun / 2);
  auto rowBytes = [](int64_t columns, Type type) {
    return boxColumns(columns, type) * tile::elementBits(type) / 8;
  };
  int64_t rawBytes =
      (recipe.key != sharedKey ? rowBytes(depth, recipe.key) : 0) +
      (ofBytes || recipe.value != sharedValue ? rowBytes(width, recipe.value)
                                              : 0);
  auto fitsMemory = [&] {
    // A key may have a scale in k, and one in v.
    int64_t slot = rowBytes(depth, sharedKey) + width * valueBytes + 8;
    return (sharesQueries ? rows * rowBytes(depth, sharedKey) : 0) +
               keys * (stages * slot + kRawStages * rawBytes) <=
           target.sharedBytesPerBlock - kSpareBytes;
  };
  // A thread has the outputs, and for a tile its logits, its weights and one
  // run of its outputs. With several runs, the logits come after the others.
  auto fitsRegisters = [&] {
    int64_t logits =
        keys / 2 * (recipe.reworksLogits || recipe.scalesWeights ? 2 : 1);
    int64_t second = channels / 2 + keys * valueBytes / 8;
    return width / 2 + (channels == width ? logits + second
                                          : std::max(logits, second)) <=
           kRegisters - (isTight ? 32 : 0);
  };
  stages = 2;
  // A row of bytes must be a box wide.
  // Beside tensor memory, there are no registers for a bias on 128 keys, or for
  // the places of eight pages.
  bool isShort = recipe.usesTensorMemory() &&
                 (recipe.reworksLogits || recipe.pageRows % 32 != 0);
  for (keys = isShort ? 64 : 128;
       keys > 32 && !(fitsMemory() && fitsRegisters());)
    keys -= ofBytes ? keys / 2 : 32;
  for (stages = 4; stages > 2 && !fitsMemory();)
    --stages;

  const tile::Fragments &fragments = recipe.output.instruction->fragments;
  query = byRows(recipe.logits.instruction->fragments.a, depth);
  weights = byRows(fragments.a, keys);
  product = output = fragments.c;
  if (ofBytes) {
    pairChannels(product, 1, /*place=*/2);
    pairChannels(output, 1, /*place=*/0);
  }
  product = byRows(product, channels);
  output = byRows(output, channels);
}

} // namespace lowp::attention
