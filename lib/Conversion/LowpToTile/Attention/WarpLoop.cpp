//===- WarpLoop.cpp - The loop over keys, on mma.sync or WMMA -------------===//

#include "Softmax.h"

#include "../Matmul/Tiling.h"

using namespace mlir;
using namespace lowp::tile;

namespace lowp::attention {

namespace {
class WarpLoop {
public:
  WarpLoop(const Call &call, const Tiling &tiling, const Place &place)
      : call(call), b(call.b), recipe(call.recipe), tiling(tiling),
        place(place), softmax(call, tiling, place),
        queries(tiling.sharesQueries
                    ? writeQueries()
                    : softmax.loadQueries(
                          tiling.query,
                          tiling.turnsValues
                              ? 8
                              : 32 / elementBits(tiling.sharedKey))) {}

  Sums emit() const {
    return sumOverTiles(call, tiling, place, tiling.stages,
                        [&](Expr first, Sums &sums) { addTile(first, sums); });
  }

private:
  Expr zeros(const Layout &layout) const {
    return b.real(tileType(layout, b.getF32Type()), 0);
  }

  Exprs writeQueries() const {
    Coord shape = {tiling.rows, tiling.depth};
    int64_t bits = elementBits(recipe.logits.left),
            vector = kMaxVectorBits / 16;
    Layout layout = Layout::blocked(shape, vector, tiling.warps);
    MemoryLayout memory =
        MemoryLayout::conflictFree(shape, bits, basesAlong(2, 1, 1, vector),
                                   layout.lanes, tiling.query.lanes);
    return llvm::map_to_vector(
        softmax.loadQueries(layout, vector), [&](Expr codes) {
          return b(StageOp::create(
              b, SharedType::get(shape, codes.element(), memory),
              Value(codes)));
        });
  }

  /// How a block loads v so as to write runs of keys: a thread has a vector of
  /// channels for as many of eight neighbouring keys as its share allows.
  Layout turningLayout(ArrayRef<int64_t> shape) const {
    constexpr int64_t kVector = kMaxVectorBits / 16;
    int64_t even = shape[1] & -shape[1];
    Bases order = basesAlong(2, 0, 1, kVector);
    llvm::append_range(order, basesAlong(2, 1, kVector, even));
    llvm::append_range(order, basesAlong(2, 0, kVector, shape[0]));
    size_t threadBits = kLaneBits + llvm::Log2_64(tiling.warps);
    order.resize(std::max(order.size(), threadBits + 1), {0, 0});
    ArrayRef<Coord> rest = order;
    Layout layout{basesAlong(2, 1, 1, kVector), {}, {}, {1, shape[1] / even}};
    llvm::append_range(layout.registers, rest.drop_back(threadBits));
    layout.lanes = rest.take_back(threadBits).take_front(kLaneBits);
    layout.warps = rest.take_back(threadBits - kLaneBits);
    return layout;
  }

  /// A tile [keys, columns] of k or v, with zeros past their ends.
  Expr fetch(const Operand &operand, Expr first, int64_t length,
             int64_t columns, Type shared) const {
    const Buffer &buffer = operand.buffer();
    Coord shape = {tiling.keys, columns};
    int64_t bits = elementBits(shared), vector = kMaxVectorBits / bits;
    bool turns = tiling.turnsValues && &operand == &call.v;
    Layout copy = turns ? turningLayout(shape)
                        : matmul::copyLayout(shape, bits, tiling.warps);
    // Whether it transposes or not, `ldmatrix` takes eight keys at once.
    Bases run = basesAlong(2, turns ? 0 : 1, 1, vector),
          readers = basesAlong(2, 0, 1, 8);
    if (tiling.turnsValues)
      readers = (turns ? tiling.value.transposed() : tiling.key).lanes;
    Bases writers = copy.lanes;
    if (turns)
      llvm::erase_if(writers, [&](const Coord &basis) {
        return llvm::is_contained(run, basis);
      });
    MemoryLayout memory =
        MemoryLayout::conflictFree(shape, bits, run, writers, readers);
    Expr key = b.iota(copy, 0), column = b.iota(copy, 1);
    Expr inside = place.isRead(first, key);
    if (length != columns)
      inside = inside & (column < length);
    Expr base = buffer.pointer, offsets;
    if (call.pages) {
      Point point = place.findKeys(first, copy, 0);
      base = b.advance(
          base, bytesOf(operand.offsetAt({{'g', point.extract('g').mapped()}}),
                        buffer.bits));
      offsets = operand.offsetAt(point) + column.i64();
    } else {
      Expr start = operand.offsetAt({{'b', place.sequence},
                                     {'g', place.keyHead},
                                     {'n', place.firstKey + first}});
      base = b.advance(base, bytesOf(start, buffer.bits));
      offsets = key.i64() * operand.stride('n') + column.i64();
    }
    if (shared == buffer.element && !turns)
      return b.fetch(base, offsets, inside, buffer.storageType(), memory);
    Expr codes = b.load(base, offsets, inside, buffer.storageType(), vector);
    return b.stage(widenTo(codes, buffer.element, shared).front(), memory);
  }

  Expr multiplyKeys(Expr keys) const {
    // Integer sums start from the bits of a float whose last place is 1.
    constexpr float kOrigin = 0x1.8p23;
    bool ofIntegers = recipe.logits.right.isInteger();
    Expr sums = ofIntegers ? b.integer(tileType(tiling.scores, b.getI32Type()),
                                       std::bit_cast<int32_t>(kOrigin))
                           : zeros(tiling.scores);
    int64_t run = tiling.key.shape()[1];
    for (int64_t start = 0; start < tiling.depth; start += run)
      for (Expr key : widenTo(b.read(keys, tiling.key, {0, start}),
                              tiling.sharedKey, recipe.logits.right))
        for (Expr query : queries)
          sums = b.mma(
              recipe.logits.instruction->name,
              tiling.sharesQueries
                  ? b.read(query, tiling.query.resized(1, run), {0, start})
                  : b.slice(query, 1, start, run),
              key, sums);
    return ofIntegers
               ? sums.bitcast(b.getF32Type()) - b.real(b.getF32Type(), kOrigin)
               : sums;
  }

  void addTile(Expr first, Sums &sums) const {
    Expr keys =
        fetch(call.k, first, recipe.depth, tiling.depth, tiling.sharedKey);
    Expr values =
        fetch(call.v, first, recipe.width, tiling.width, tiling.sharedValue);
    Softmax::Keys tile{first, Cut::Sometimes,
                       softmax.stageScales(call.k, first, tiling.warps),
                       softmax.stageScales(call.v, first, tiling.warps)};
    Softmax::Step step = softmax.weighTile(multiplyKeys(keys), tile, sums);
    Expr weights = softmax.round(step.weights);
    if (tiling.turnsValues)
      weights = b.convert(weights, tiling.weights);
    int64_t channel = 0;
    for (Expr &output : sums.outputs) {
      Expr codes =
          b.transpose(b.read(values, tiling.value.transposed(), {0, channel}));
      Expr product =
          b.mma(recipe.output.instruction->name, weights,
                widenTo(codes, tiling.sharedValue, recipe.output.right).front(),
                zeros(tiling.output));
      output = softmax.addProduct(output, step.kept, product);
      channel += tiling.output.shape()[1];
    }
  }

  const Call &call;
  Builder &b;
  const Recipe &recipe;
  const Tiling &tiling;
  const Place &place;
  Softmax softmax;
  Exprs queries;
};
} // namespace

Sums emitWarpLoop(const Call &call, const Tiling &tiling, const Place &place) {
  return WarpLoop(call, tiling, place).emit();
}

} // namespace lowp::attention
