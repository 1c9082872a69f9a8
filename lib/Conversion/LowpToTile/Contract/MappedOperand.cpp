//===- MappedOperand.cpp - Reads an einsum's operands through maps --------===//

#include "MappedOperand.h"

#include "../Common/Blocks.h"
#include "../Common/Floats.h"

using namespace mlir;
using namespace lowp::tile;

namespace lowp {

MappedOperand MappedOperand::of(FunctionLowering &lowering, Value value,
                                AffineMap map, unsigned firstSummed) {
  return {lowering.buffers(value), dyn_cast<QTensorType>(value.getType()), map,
          plan::OuterScales::of(value.getType(), map, firstSummed)};
}

std::optional<unsigned> loopOfAxis(AffineMap map, unsigned axis) {
  if (auto loop = dyn_cast<AffineDimExpr>(map.getResult(axis)))
    return loop.getPosition();
  return std::nullopt;
}

SmallVector<unsigned> MappedOperand::loops() const {
  SmallVector<unsigned> found;
  for (unsigned axis = map.getNumResults(); axis-- > 0;)
    if (std::optional<unsigned> loop = loopOfAxis(map, axis);
        loop && !llvm::is_contained(found, *loop))
      found.push_back(*loop);
  return found;
}

Expr LoopPlace::coordinate() const {
  if (start && within)
    return within + start;
  return start ? start : within;
}

SmallVector<LoopPlace> placesOf(Coords coords) {
  return llvm::map_to_vector(coords,
                             [](Expr coord) { return LoopPlace{{}, coord}; });
}

/// The loops past the end of `loops` are at 0.
static SmallVector<LoopPlace> axisPlaces(AffineMap map,
                                         ArrayRef<LoopPlace> loops) {
  SmallVector<LoopPlace> axes;
  for (unsigned axis : llvm::seq(map.getNumResults())) {
    std::optional<unsigned> loop = loopOfAxis(map, axis);
    axes.push_back(loop && *loop < loops.size() ? loops[*loop] : LoopPlace());
  }
  return axes;
}

/// The places of the blocks that hold the elements at `axes`.
static SmallVector<LoopPlace> blockPlaces(ArrayRef<LoopPlace> axes,
                                          ArrayRef<int64_t> block) {
  SmallVector<LoopPlace> blocks;
  for (auto [place, length] : llvm::zip_equal(axes, block)) {
    auto divide = [&](Expr coord) { return coord ? coord / length : coord; };
    if (cappedBlock(length) == INT32_MAX)
      blocks.emplace_back();
    else if (place.start && place.extent % length == 0)
      blocks.push_back(
          {divide(place.start), divide(place.within), place.extent / length});
    else if (place.start && length % place.extent == 0)
      blocks.push_back({divide(place.start), {}});
    else
      blocks.push_back({{}, divide(place.coordinate())});
  }
  return blocks;
}

/// Exact, but for an i32 that becomes an f32. A start that is a whole number of
/// bytes moves the pointer, so that threads keep their offsets between trips.
static Expr loadNumbers(Buffer buffer, ArrayRef<LoopPlace> axes, Expr mask,
                        Type element) {
  Builder &b = mask.getBuilder();
  Exprs starts, coords;
  for (const LoopPlace &place : axes) {
    bool moves = place.extent % buffer.packSize() == 0;
    starts.push_back(moves ? place.start : Expr());
    coords.push_back(moves ? place.within : place.coordinate());
  }
  buffer.pointer = b.advance(b(buffer.pointer),
                             bytesOf(offsetOf(b, buffer, starts), buffer.bits));
  return convertValues(loadValues(b, buffer, coords, mask), buffer.element,
                       element);
}

static Expr loadGlobalScale(const MappedOperand &operand,
                            ArrayRef<LoopPlace> axes, Expr mask, Type element) {
  auto along = llvm::map_to_vector(operand.type.getGlobalAxes(),
                                   [&](int64_t axis) { return axes[axis]; });
  return loadNumbers(operand.parts.back(), along, mask, element);
}

Expr MappedOperand::loadInner(ArrayRef<LoopPlace> loops, Expr mask,
                              Type element) const {
  SmallVector<LoopPlace> axes = axisPlaces(map, loops);
  Expr value = loadNumbers(parts[0], axes, mask, element);
  if (!type)
    return value;
  SmallVector<LoopPlace> blocks = blockPlaces(axes, type.getBlock());
  auto load = [&](unsigned part) {
    return loadNumbers(parts[part], blocks, mask, element);
  };
  // With one rounding, so that an offset that cancels leaves no large error.
  if (type.getOffsetType()) {
    Expr scale = load(1);
    return multiplyAdd(value, scale, load(2));
  }
  if (type.getZeroType())
    value = value - load(2);
  if (!outer.scale)
    value = value * load(1);
  if (type.getGlobalType() && !outer.global)
    value = value * loadGlobalScale(*this, axes, mask, element);
  return value;
}

Exprs MappedOperand::loadFactors(Coords loops, Expr mask, Type element) const {
  SmallVector<LoopPlace> axes = axisPlaces(map, placesOf(loops));
  Exprs factors;
  if (outer.scale)
    factors.push_back(loadNumbers(parts[1], blockPlaces(axes, type.getBlock()),
                                  mask, element));
  if (outer.global)
    factors.push_back(loadGlobalScale(*this, axes, mask, element));
  return factors;
}

Exprs loopSizes(ArrayRef<MappedOperand> operands) {
  Exprs sizes(operands.front().map.getNumDims());
  for (const MappedOperand &operand : operands)
    for (auto [axis, size] : llvm::enumerate(operand.parts[0].sizes))
      if (std::optional<unsigned> loop = loopOfAxis(operand.map, axis)) {
        Expr &known = sizes[*loop];
        known = !known ? size
                       : requireEqual(known, size,
                                      "one loop of a contraction has the "
                                      "sizes {0} and {1}");
      }
  return sizes;
}

} // namespace lowp
