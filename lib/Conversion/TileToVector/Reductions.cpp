//===- Reductions.cpp - Reductions and products of tiles ------------------===//

#include "Core.h"

#include "mlir/Dialect/Math/IR/Math.h"

#include <cmath>

using namespace mlir;

namespace lowp::tile {

static Expr combineValues(Combiner combiner, Expr lhs, Expr rhs) {
  if (combiner == Combiner::Add)
    return lhs + rhs;
  return combiner == Combiner::Max ? max(lhs, rhs) : min(lhs, rhs);
}

Expr foldLanes(Combiner combiner, Expr values, int64_t bit) {
  auto half = [&](int64_t side) {
    return shuffle(values, llvm::filter_to_vector(
                               llvm::seq(lanesOf(values)), [&](int64_t lane) {
                                 return (lane >> bit & 1) == side;
                               }));
  };
  return combineValues(combiner, half(0), half(1));
}

static Expr identityOf(Builder &b, Combiner combiner, Type type) {
  if (combiner == Combiner::Add)
    return type.isInteger() ? b.integer(type, 0) : b.real(type, -0.0);
  bool isMax = combiner == Combiner::Max;
  return type.isInteger() ? b.integer(type, isMax ? INT32_MIN : INT32_MAX)
                          : b.real(type, isMax ? -INFINITY : INFINITY);
}

/// Whether `later` can do the work of `op` in its own loop.
static bool canMerge(ReduceOp op, ReduceOp later) {
  return later && later.getCombiner() == op.getCombiner() &&
         !later.getInWarps() && later->getBlock() == op->getBlock() &&
         (!op.getInWarps() || op.getAxis() == later.getAxis()) &&
         (op.getCombiner() != Combiner::Add ||
          op.getType().getElementType().isInteger());
}

static ReduceOp findOnlyReducer(Value value) {
  while (value.hasOneUse() && isa<ConvertOp>(*value.user_begin()))
    value = value.user_begin()->getResult(0);
  return value.hasOneUse() ? dyn_cast<ReduceOp>(*value.user_begin()) : nullptr;
}

void lower(Core &core, ReduceOp op) {
  Builder &b = core.b;
  if (canMerge(op, findOnlyReducer(op)))
    return;
  Value source = op.getSource();
  SmallVector<unsigned> axes = {op.getAxis()};
  while (!core.buffers.contains(source) &&
         isa<ConvertOp, ReduceOp>(source.getDefiningOp())) {
    if (auto earlier = source.getDefiningOp<ReduceOp>())
      axes.push_back(earlier.getAxis());
    source = source.getDefiningOp()->getOperand(0);
  }
  auto isReduced = [&](const Coord &basis) {
    return llvm::any_of(axes, [&](unsigned axis) { return basis[axis] != 0; });
  };
  Type element = op.getType().getElementType();
  Combiner combiner = op.getCombiner();
  // Magnitudes are ordered as their bits are, with NaN above all.
  bool byBits = combiner == Combiner::Max && element.isF32() &&
                source.getDefiningOp<math::AbsFOp>();
  Type working = byBits ? b.getI32Type() : element;

  Coord shape = core.varyingShape(source), kept = shape;
  for (unsigned axis : axes) {
    shape[axis] = shapeOf(source)[axis];
    kept[axis] = op.getType().getDimSize(axis);
  }
  Bases warps = layoutOf(source).warps;
  llvm::erase_if(warps, [&](const Coord &basis) {
    return !op.getInWarps() || basis[op.getAxis()] == 0;
  });
  // Floats down a column are added in order.
  Bases lanes = lanesFrom(shape, shape.size() - 1, core.width());
  bool isOrdered =
      combiner == Combiner::Add && !element.isInteger() &&
      llvm::product_of(ArrayRef(shape).drop_front(op.getAxis() + 1),
                       int64_t{1}) > 1;
  lanes.erase(llvm::find_if(lanes,
                            [&](const Coord &basis) {
                              return llvm::is_contained(warps, basis) ||
                                     (isOrdered && isReduced(basis));
                            }),
              lanes.end());
  Bases keptLanes = lanes, taken = lanes;
  llvm::erase_if(keptLanes, isReduced);
  llvm::append_range(taken, warps);
  Digits inner = digitsOf(shape, taken);
  llvm::erase_if(inner, [&](const Digit &digit) {
    return !llvm::is_contained(axes, digit.axis);
  });

  TileBuffer result = core.allocate(element, kept);
  core.forEachChunk(kept, keptLanes, [&](const Chunk &own) {
    Chunk chunk{own.origin, own.alignment, lanes};
    unsigned axis = op.getAxis();
    chunk.origin[axis] =
        xorOfBits(own.origin[axis],
                  Chunk{{}, {}, warps}.steps(along(shape.size(), axis, 1)));
    Expr total = core.loop(
        b.i32(countOf(inner)),
        splat(identityOf(b, combiner, working), chunk.width()),
        [&](Expr index, const Exprs &carried) {
          Expr next =
              splat(core.evaluate(source, advanced(chunk, inner, index)),
                    chunk.width())
                  .bitcast(working);
          return Exprs{countOf(inner) == 1
                           ? next
                           : combineValues(combiner, carried[0], next)};
        })[0];
    for (size_t bit = lanes.size(); bit-- > 0;)
      if (isReduced(lanes[bit]))
        total = foldLanes(combiner, total, bit);
    result.write(own, total.bitcast(element));
  });
  core.buffers[op] = result;
}

//===----------------------------------------------------------------------===//
// Products
//===----------------------------------------------------------------------===//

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
