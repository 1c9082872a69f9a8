//===- Reductions.cpp - Reductions of tiles -------------------------------===//

#include "Core.h"

#include "lowp/Dialect/Tile/IR/Arithmetic.h"
#include "mlir/Dialect/Math/IR/Math.h"

#include <cmath>

using namespace mlir;

namespace lowp::tile {

Expr foldLanes(Combiner combiner, Expr values, int64_t bit) {
  auto half = [&](int64_t side) {
    return shuffle(values, llvm::filter_to_vector(
                               llvm::seq(lanesOf(values)), [&](int64_t lane) {
                                 return (lane >> bit & 1) == side;
                               }));
  };
  return combineBy(combiner, half(0), half(1));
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
                           : combineBy(combiner, carried[0], next)};
        })[0];
    for (size_t bit = lanes.size(); bit-- > 0;)
      if (isReduced(lanes[bit]))
        total = foldLanes(combiner, total, bit);
    result.write(own, total.bitcast(element));
  });
  core.buffers[op] = result;
}

} // namespace lowp::tile
