//===- Products.cpp - Products of tiles -----------------------------------===//

#include "Core.h"

using namespace mlir;

namespace lowp::tile {

/// The element of `a` for one of the rows at `own`, at the k of `b`'s chunk.
static Chunk rowAt(const Chunk &own, int64_t row, Chunk ofB) {
  ofB = ofB.without(0);
  ofB.origin[0] = own.origin[0] + row;
  return ofB;
}

/// Registers hold `rows` sums of some lanes, which run along n or along k.
static void multiplyTiles(Core &core, ProductOp op, const TileBuffer &a,
                          function_ref<Expr(const Chunk &)> readB, int64_t rows,
                          const Bases &lanes) {
  Builder &b = core.b;
  Coord shape = shapeOf(op);
  bool alongK = !lanes.empty() && lanes.front()[1] != 0;
  int64_t depth = shapeOf(op.getA())[1], width = int64_t{1} << lanes.size();
  int64_t length = alongK ? width : std::min<int64_t>(alignmentOf(depth), 2);
  Bases columns = alongK ? Bases() : basesAlong(2, 1, 1, width);
  Bases taken = basesAlong(2, 0, 1, rows);
  llvm::append_range(taken, columns);
  // The same columns of `b` serve all rows in turn.
  Digits digits = digitsOf(shape, taken);
  std::reverse(digits.begin(), digits.end());

  TileBuffer result = core.allocate(b.getF32Type(), shape);
  Expr zeros = b.real(VectorType::get(width, b.getF32Type()), 0);
  core.forEachChunk(Chunk::first(b, 2, columns), digits, [&](const Chunk &own) {
    auto addTrip = [&](Expr trip, Exprs sums) {
      for (int64_t k = 0; k < length; k += alongK ? width : 1) {
        Chunk ofB{{own.origin[1], trip * length + k}, {1, 1}, lanes};
        Expr values = readB(ofB);
        for (int64_t row = 0; row < rows; ++row)
          sums[row] =
              accumulate(sums[row], values, a.read(rowAt(own, row, ofB)));
      }
      return sums;
    };
    Exprs sums = core.loop(b.i32(depth / length), Exprs(rows, zeros), addTrip);
    for (int64_t row = 0; row < rows; ++row) {
      for (size_t bit = alongK ? lanes.size() : 0; bit-- > 0;)
        sums[row] = foldLanes(Combiner::Add, sums[row], bit);
      result.write(own.moved(0, row), sums[row]);
    }
  });
  core.buffers[op] = result;
}

void lower(Core &core, ProductOp op) {
  Value b = op.getB();
  const CpuInfo &cpu = *core.b.cpu;
  TileBuffer a = core.inMemory(op.getA());
  int64_t m = shapeOf(op)[0], n = shapeOf(op)[1], k = shapeOf(b)[1];
  auto compute = [&](const Chunk &chunk) { return core.evaluate(b, chunk); };
  // Half of the registers hold sums, in at most four for a row.
  auto lanesAlong = [&](unsigned axis, int64_t size, int64_t rows) {
    int64_t registers = std::clamp<int64_t>(cpu.registers / 2 / rows, 1, 4);
    return basesAlong(2, axis, 1,
                      std::min(alignmentOf(size), registers * cpu.lanes));
  };
  auto transpose = b.getDefiningOp<TransposeOp>();
  if (m <= cpu.registers / 2)
    return multiplyTiles(core, op, a, compute, m,
                         transpose ? lanesAlong(0, n, m) : lanesAlong(1, k, m));

  // Padding spreads a column over all sets of the cache.
  constexpr int64_t kPadding = 16;
  TileBuffer held = core.allocate(core.b.getF32Type(), {k, n + kPadding});
  TileBuffer asB = held;
  std::swap(asB.strides[0], asB.strides[1]);
  if (transpose)
    core.copy(transpose.getSource(), {k, n}, held);
  else
    core.copy(b, {n, k}, asB);
  int64_t rows = std::min(alignmentOf(m), cpu.registers / 4);
  multiplyTiles(
      core, op, a, [&](const Chunk &chunk) { return asB.read(chunk); }, rows,
      lanesAlong(0, n, rows));
}

} // namespace lowp::tile
