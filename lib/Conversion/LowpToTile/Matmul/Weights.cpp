//===- Weights.cpp - Reads weights from the user's own parts --------------===//

#include "Weights.h"

#include "../Common/Blocks.h"
#include "../Common/Floats.h"
#include "mlir/Dialect/Math/IR/Math.h"

using namespace mlir;

namespace lowp::matmul {

Weights::Weights(Builder &b, const plan::WeightSource &source,
                 const plan::WeightFormat &format, const Buffers &parts)
    : codes(b, parts.front(), source.batch, source.n, source.k), b(b),
      format(format), parts(parts) {
  if (auto type = dyn_cast<QTensorType>(source.value.getType())) {
    block = type.getBlock();
    globalAxes = type.getGlobalAxes();
  }
}

/// The code nearest to the one that means 0, as a byte.
static Expr nearestPivot(const plan::WeightFormat &format, Expr scale,
                         Expr shift) {
  Builder &b = shift.getBuilder();
  Expr zero = convertValues(shift, format.zero ? format.zero : format.offset,
                            b.getF32Type());
  if (format.offset)
    zero = zero * -1 / convertValues(scale, format.scale, b.getF32Type());
  // Any pivot gives the right sum, so a NaN may take whichever is simplest.
  int64_t count = int64_t{1} << format.codeBits();
  int64_t lowest = format.isSigned() ? -count / 2 : 0;
  zero = min(select(zero > lowest, zero, b.integer(zero.type(), lowest)),
             lowest + count - 1);
  return b(math::RoundEvenOp::create(b, zero)).i32().to(b.getI8Type());
}

Parameters<Expr> Weights::gatherParameters(Expr batch, Expr n, Expr k,
                                           Expr wanted) const {
  Exprs coords = blockCoords(codes.coordsOf(batch, n, k), block);
  Expr inside = (n < codes.rows.total.i32()) & wanted;
  for (int64_t axis : codes.columns.axes)
    inside = inside & ((coords[axis] ? coords[axis] : b.i32(0)) <
                       parts[1].sizes[axis].i32());
  Expr scale = loadElements(b, parts[1], coords, inside);
  if (!format.hasPivot())
    return {scale};
  Expr shift = loadElements(b, parts[2], coords, inside);
  if (!format.hasResidual())
    return {scale, shift};
  return {scale, nearestPivot(format, scale, shift), shift};
}

Expr Weights::gatherGlobal(Expr batch, Expr n, Expr wanted) const {
  Exprs all = codes.coordsOf(batch, n, Expr());
  Exprs coords =
      llvm::map_to_vector(globalAxes, [&](int64_t axis) { return all[axis]; });
  return loadElements(b, parts.back(), coords,
                      (n < codes.rows.total.i32()) & wanted);
}

Weights::Step WeightsInPlace::read(const Tiling &tiling, const TilePlace &place,
                                   Expr step) const {
  Expr buffer = codes.fetcher(tiling, rowsFor(tiling, place), tiling.w)(step);
  return {{b.read(buffer, tiling.w, {0, 0, 0})},
          [=, this, &tiling](int64_t index) {
            Expr k = b.iota(tiling.perRow, 0) * tiling.depth +
                     (step * tiling.size.k + index * tiling.span);
            return gatherParameters(place.wBatch,
                                    place.n + b.iota(tiling.perRow, 1), k,
                                    k < codes.k().i32());
          }};
}

Parameters<Expr> WeightsInPlace::readOnlyGroup(const Tiling &tiling,
                                               const TilePlace &place) const {
  return gatherParameters(place.wBatch, place.n + b.iota(tiling.perRow, 1),
                          b.i32(0), place.hasTerms);
}

Expr WeightsInPlace::readRowFactors(const Tiling &tiling,
                                    const TilePlace &place) const {
  return gatherGlobal(place.wBatch, place.n + b.iota(tiling.perRow, 1),
                      place.hasTerms);
}

Expr widenCodes(const plan::WeightFormat &format, Expr bits, Type type,
                bool finite) {
  if (format.convertsInHardware(type) || !tile::DecodeUnpackedOp::takes(type) ||
      bits.layout().registers.size() < 2)
    return widenFloat(bits, type, format.compute);
  Builder &b = bits.getBuilder();
  return b(
      tile::DecodeUnpackedOp::create(b, tileType(bits.layout(), format.compute),
                                     bits, cast<FloatType>(type), finite));
}

} // namespace lowp::matmul
