//===- Ranges.cpp - The ends of blocks of any size ------------------------===//

#include "Ranges.h"

#include "../Common/Floats.h"
#include "Variants.h"

#include <cmath>

using namespace mlir;
using namespace lowp::tile;

namespace lowp::quantize {

//===----------------------------------------------------------------------===//
// The tile of a reduction
//===----------------------------------------------------------------------===//

static constexpr int64_t kRangeWarps = 4;
static constexpr size_t kRangeThreadBits = kLaneBits + 2;
static constexpr size_t kRangeRegisterBits = 3;
/// This many lane bits follow memory order, so that a load fills its sectors.
static constexpr size_t kCoalescedBits = 4;
/// Threads share a block only where one would make more than 2^3 trips over it.
static constexpr size_t kSerialBits = 3;
/// What an unknown size is taken to be, in bits.
static constexpr int64_t kDynamicBits = 16;

namespace {
/// The axes of the tile: which block, and where in it.
enum RangeAxis : uint8_t { kAcross, kWithin };

/// A bit field of a coordinate of the tile that stands for an axis of the
/// input.
struct Field {
  int64_t shift = 0, bits = 0;
  Expr of(Expr coord) const { return (coord >> shift) & ((1 << bits) - 1); }
};

struct RangeTile {
  Layout layout;
  /// Indexed by `RangeAxis`, and then by the input's axis.
  std::array<SmallVector<Field>, 2> fields;
};

/// The input's blocks, and what is known of them at compile time.
struct BlockGrid {
  BlockGrid(Builder &b, ArrayRef<Expr> sizes, ArrayRef<int64_t> block)
      : sizes(sizes), block(block), counts(countBlocks(b, sizes, block)) {
    for (auto [size, length] : llvm::zip_equal(sizes, block))
      spans.push_back(min(size, cappedBlock(length)));
  }

  /// Roughly the logarithm of `counts` or of `spans`.
  int64_t bits(RangeAxis kind, unsigned axis) const {
    int64_t guess = int64_t{1} << kDynamicBits;
    if (kind == kWithin)
      guess = std::min(guess, cappedBlock(block[axis]));
    Expr size = (kind == kWithin ? spans : counts)[axis];
    return plan::ceilLog(size.constant().value_or(guess));
  }

  ArrayRef<Expr> sizes;
  ArrayRef<int64_t> block;
  /// Along each axis, the number of blocks and the length of the longest.
  Exprs counts, spans;
};
} // namespace

/// Deals out the bits of an element's row-major position to lanes, registers
/// and warps. A reduction is cheapest in registers, and dearest across warps.
static RangeTile chooseRangeTile(const BlockGrid &grid) {
  using Bit = std::pair<RangeAxis, unsigned>;
  SmallVector<Bit> remaining;
  for (unsigned axis = grid.sizes.size(); axis-- > 0;)
    for (RangeAxis kind : {kWithin, kAcross})
      remaining.append(grid.bits(kind, axis), {kind, axis});

  RangeTile tile;
  tile.fields.fill(SmallVector<Field>(grid.sizes.size()));
  Coord extent{1, 1};
  auto left = [&](RangeAxis kind) -> size_t {
    return llvm::count(llvm::make_first_range(remaining), kind);
  };
  auto take = [&](RangeAxis kind) {
    auto *bit =
        llvm::find_if(remaining, [&](Bit bit) { return bit.first == kind; });
    Field &field = tile.fields[kind][bit->second];
    remaining.erase(bit);
    if (field.bits++ == 0)
      field.shift = llvm::Log2_64(extent[kind]);
    extent[kind] *= 2;
    return along(2, kind, extent[kind] / 2);
  };

  Bases threads;
  while (threads.size() < kCoalescedBits && !remaining.empty())
    threads.push_back(take(remaining.front().first));
  while (tile.layout.registers.size() < kRangeRegisterBits && left(kWithin) > 0)
    tile.layout.registers.push_back(take(kWithin));
  while (threads.size() < kRangeThreadBits && !remaining.empty())
    threads.push_back(take(
        left(kWithin) > kSerialBits || left(kAcross) == 0 ? kWithin : kAcross));
  threads.resize(kRangeThreadBits, Coord{0, 0});
  tile.layout.lanes.assign(threads.begin(), threads.begin() + kLaneBits);
  tile.layout.warps.assign(threads.begin() + kLaneBits, threads.end());
  tile.layout.repeats = {1, 1};
  return tile;
}

//===----------------------------------------------------------------------===//
// The kernel of a reduction
//===----------------------------------------------------------------------===//

namespace {
/// One kernel: the least of `lows` and the greatest of `highs` in each block,
/// or just the greatest magnitude in `highs`.
class RangeKernel {
public:
  RangeKernel(Builder &b, const Buffer &lows, const Buffer &highs,
              ArrayRef<int64_t> block, Ends wanted)
      : b(b), lows(lows), highs(highs), wanted(wanted),
        grid(b, lows.sizes, block), tile(chooseRangeTile(grid)) {}

  void launch(const Twine &name, RangeUser finish) {
    Exprs tiles;
    Expr blocks = b.i64(1);
    for (auto [count, field] :
         llvm::zip_equal(grid.counts, tile.fields[kAcross])) {
      tiles.push_back(ceilDiv(count, 1 << field.bits));
      blocks = blocks * tiles.back();
    }
    if (blocks.constant() == 0)
      return;
    b.launch(name, kRangeWarps, blocks, [&] {
      BlockRange range = locate(tiles);
      Type type = tileType(tile.layout, b.getF32Type());
      Expr mask = b.broadcast(range.mask, tile.layout);
      if (wanted == Ends::Magnitude) {
        range.hi = b.reduce(Combiner::Max, scan({}, mask, {b.real(type, 0)})[0],
                            kWithin);
        return finish(range);
      }
      Exprs ends =
          scan({}, mask, {b.real(type, INFINITY), b.real(type, -INFINITY)});
      Expr lo = b.reduce(Combiner::Min, ends[0], kWithin);
      Expr hi = b.reduce(Combiner::Max, ends[1], kWithin);
      Expr empty = lo > hi, zero = b.real(b.getF32Type(), 0);
      range.lo = select(empty, zero, lo);
      range.hi = select(empty, zero, hi);
      finish(range);
    });
  }

private:
  /// Finds the blocks of this tile, and sets `starts` and `lengths` to theirs.
  BlockRange locate(ArrayRef<Expr> tiles) {
    Layout column = tile.layout.resized(kWithin, 1);
    Expr row = b.iota(column, kAcross), id = b.blockId();
    BlockRange range{Exprs(lows.rank()), b.broadcast(b.i1(true), column)};
    starts.resize(lows.rank());
    lengths.resize(lows.rank());
    for (unsigned axis = lows.rank(); axis-- > 0;) {
      const Field &field = tile.fields[kAcross][axis];
      Expr count = tiles[axis].i32();
      Expr index = field.of(row) + ((id % count) << field.bits);
      id = id / count;
      range.coords[axis] = index;
      range.mask = range.mask & (index < grid.counts[axis].i32());
      int64_t length = cappedBlock(grid.block[axis]);
      Expr start = index * length;
      starts[axis] = b.broadcast(start, tile.layout);
      lengths[axis] =
          b.broadcast(min(grid.sizes[axis].i32() - start, length), tile.layout);
    }
    return range;
  }

  /// Folds into `ends` all elements whose leading coordinates are `coords`,
  /// with one loop for each axis that the tile does not cover.
  Exprs scan(const Exprs &coords, Expr mask, const Exprs &ends) {
    unsigned axis = coords.size();
    if (axis == lows.rank()) {
      Expr hi = loadElements(b, highs, coords, mask).f32();
      if (wanted == Ends::Magnitude)
        return {max(ends[0], absoluteOf(hi))};
      Expr lo = &lows == &highs ? hi : loadElements(b, lows, coords, mask);
      return {select(mask, min(ends[0], lo), ends[0]),
              select(mask, max(ends[1], hi), ends[1])};
    }
    const Field &field = tile.fields[kWithin][axis];
    auto trip = [&](Expr index, const Exprs &carried) {
      Expr within =
          field.of(b.iota(tile.layout, kWithin)) + (index << field.bits);
      Exprs inner = coords;
      inner.push_back(starts[axis] + within);
      return scan(inner, mask & (within < lengths[axis]), carried);
    };
    if (cappedBlock(grid.block[axis]) <= (1 << field.bits))
      return trip(b.i32(0), ends);
    Expr trips = ceilDiv(grid.spans[axis], 1 << field.bits).i32();
    return trips.constant() == 1 ? trip(b.i32(0), ends)
                                 : b.loop(b.i32(0), trips, ends, trip);
  }

  Builder &b;
  const Buffer &lows, &highs;
  Ends wanted;
  BlockGrid grid;
  RangeTile tile;
  Exprs starts, lengths;
};
} // namespace

void launchRangeKernel(Builder &b, const Twine &name, const Buffer &input,
                       ArrayRef<int64_t> block, Ends ends, RangeUser finish) {
  RangeKernel(b, input, input, block, ends).launch(name, finish);
}

//===----------------------------------------------------------------------===//
// Pieces
//===----------------------------------------------------------------------===//

static constexpr int64_t kLargestPiece = 1 << 13;
/// The ends of smaller pieces would cost too many bytes.
static constexpr int64_t kSmallestPiece = 1 << 5;
/// A row of unknown size may be short.
static constexpr int64_t kDynamicPieceRow = 1 << 8;
/// A box of taller pieces would have no room for long rows.
static constexpr int64_t kTallestPiece = 1 << 7;

/// Sides that are powers of two, and that never straddle a block's edge.
static SmallVector<int64_t> choosePiece(ArrayRef<Expr> sizes,
                                        ArrayRef<int64_t> block) {
  SmallVector<int64_t> piece(block.size());
  int64_t budget = kLargestPiece;
  for (unsigned axis = block.size(); axis-- > 0;) {
    std::optional<int64_t> size = sizes[axis].constant();
    int64_t side = block[axis] & -block[axis];
    if (block[axis] == QTensorType::kWholeAxis ||
        (size && *size <= block[axis]))
      side = size ? llvm::PowerOf2Ceil(std::max<int64_t>(*size, 1)) : budget;
    if (!size && llvm::any_of(block.take_front(axis),
                              [](int64_t length) { return length != 1; }))
      side = std::min(side, kDynamicPieceRow);
    piece[axis] = std::min(side, budget);
    budget /= piece[axis];
    if (axis + 1 == block.size())
      budget = std::min(budget, kTallestPiece);
  }
  return piece;
}

void emitBlockRanges(FunctionLowering &lowering, const Buffer &input,
                     ArrayRef<int64_t> block, Ends ends, RangeUser finish) {
  Builder &b = lowering.run();
  SmallVector<int64_t> piece = choosePiece(input.sizes, block);
  unsigned last = input.rank() - 1;
  BoxRequest request{input.sizes, {{piece, last}}, /*wholeBlocks=*/true};
  if (llvm::product_of(piece) < kSmallestPiece || !request.fits())
    return launchRangeKernel(b, lowering.kernelName("scales"), input, block,
                             ends, finish);

  request.vector = longestRun(input.sizes[last], input.bits);
  request.uses.front().run = request.vector;
  auto reducePieces = [&](StringRef job, RangeUser use) {
    auto withVectors = [&](const std::string &name) {
      Box box(b, request);
      box.launch(name, [&] {
        use(box.range(box.toUse(box.loadFloats(input), 0), 0, ends));
      });
    };
    emitVariants(hasVectors(input, last, request.vector),
                 lowering.kernelName(job), "the reduction of lowp.quantize",
                 input, withVectors, [&](const std::string &name) {
                   launchRangeKernel(b, name, input, piece, ends, use);
                 });
  };
  SmallVector<int64_t> pieces;
  bool single = true;
  for (auto [axis, length, side] : llvm::enumerate(block, piece)) {
    pieces.push_back(request.isWhole(axis, length) ? QTensorType::kWholeAxis
                                                   : length / side);
    single &= length == side || request.isWhole(axis, side);
  }
  if (single)
    return reducePieces("scales", finish);

  Exprs counts = countBlocks(b, input.sizes, piece);
  Buffer highs = lowering.allocate(b.getF32Type(), 32, counts);
  Buffer lows = ends == Ends::Both
                    ? lowering.allocate(b.getF32Type(), 32, counts)
                    : highs;
  reducePieces("ranges", [&](const BlockRange &range) {
    if (range.lo)
      storeElements(b, lows, range.coords, range.mask, range.lo);
    storeElements(b, highs, range.coords, range.mask, range.hi);
  });
  RangeKernel(b, lows, highs, pieces, ends)
      .launch(lowering.kernelName("scales"), finish);
}

} // namespace lowp::quantize
