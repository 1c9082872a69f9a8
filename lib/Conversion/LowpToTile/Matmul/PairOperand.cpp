//===- PairOperand.cpp - One side of a product of two narrow ones ---------===//

#include "PairOperand.h"

#include "../Common/Floats.h"

using namespace mlir;

namespace lowp::matmul {

using plan::PairFormat;

static Expr productOf(Expr lhs, Expr rhs) {
  if (!lhs || !rhs)
    return lhs ? lhs : rhs;
  return lhs * rhs;
}

/// Applies `change` to the numbers that there are.
static Numbers mapNumbers(Numbers numbers, function_ref<Expr(Expr)> change) {
  for (Expr *number : {&numbers.scale, &numbers.pivot, &numbers.residual})
    if (*number)
      *number = change(*number);
  return numbers;
}

/// Pivots come off in the sums' own type, where that is exact. An i32 may wrap
/// on the way.
Expr addSpan(Expr total, CodeSums sums, const Numbers &x, const Numbers &w) {
  Type type = sums.products.element();
  if (w.pivot) {
    sums.products = sums.products - w.pivot.to(type) * sums.ofX;
    if (x.pivot)
      sums.ofW = sums.ofW - w.pivot.to(type) * sums.count.to(type);
  }
  if (x.pivot) {
    sums.products = sums.products - x.pivot.to(type) * sums.ofW;
    if (w.residual)
      sums.ofX = sums.ofX - x.pivot.to(type) * sums.count.to(type);
  }
  auto add = [&](Expr sum, Expr factor) {
    if (total)
      total =
          factor ? multiplyAdd(sum.f32(), factor, total) : total + sum.f32();
    else
      total = productOf(sum.f32(), factor);
  };
  add(sums.products, productOf(x.scale, w.scale));
  if (w.residual)
    add(sums.ofX, productOf(x.scale, w.residual));
  if (x.residual)
    add(sums.ofW, productOf(x.residual, w.scale));
  if (x.residual && w.residual)
    add(sums.count, x.residual * w.residual);
  return total;
}

PairOperand::PairOperand(const PairFormat &pair,
                         const plan::WeightFormat &format,
                         const Weights &source, const Rows &rows,
                         const Tiling &tiling, unsigned axis, Expr hasTerms)
    : pair(pair), format(format), source(source), b(source.codes.b), rows(rows),
      tiling(tiling), axis(axis), hasTerms(hasTerms),
      isUniform(pair.isUniform(format, rows.count)),
      fetcher(source.codes.fetcher(tiling, rows,
                                   &format == &pair.x ? tiling.x : tiling.w)) {
  if (!pair.isStaged(format)) {
    // Loading many rows would take a thread more registers for addresses than
    // it has beside its sums. So each loads one, and the loop hides the wait.
    constexpr int64_t kMostOwnRows = 8;
    Layout all = besideAllSums();
    if (all.numRegisters() > kMostOwnRows)
      early = loadRows(
          Layout::blocked(all.shape(), /*vector=*/1, tiling.warps.volume()));
    return;
  }
  // Lanes follow row-major scales.
  Layout layout = Layout::blocked(
      {tiling.warps.k, isUniform ? 1 : rows.count, tiling.depth / tiling.span},
      /*vector=*/1, tiling.copyingWarps());
  stagedRows = rows.at(b.iota(layout, 1));
}

Numbers PairOperand::load(std::pair<Expr, Expr> row, Expr k) const {
  Type f32 = b.getF32Type();
  Numbers numbers;
  if (format.scale) {
    Expr wanted = row.second & (k < source.codes.k().i32());
    Parameters<Expr> stored =
        source.gatherParameters(rows.batch, row.first, k, wanted);
    numbers.scale = convertValues(stored.scale, format.scale, f32);
    if (format.global)
      numbers.scale =
          numbers.scale * source.gatherGlobal(rows.batch, row.first, wanted);
    if (stored.pivot)
      numbers.pivot = convertValues(stored.pivot, format.code, b.getI32Type());
    if (stored.shift)
      numbers.residual = format.offset
                             ? multiplyAdd(numbers.pivot.f32(), numbers.scale,
                                           stored.shift.f32())
                             : (numbers.pivot.f32() -
                                convertValues(stored.shift, format.zero, f32)) *
                                   numbers.scale;
  }
  if (format.code.isInteger() && isa<Float8E4M3FNType>(format.compute))
    numbers.scale = productOf(numbers.scale,
                              b.integer(tileType(row.first.layout(), f32),
                                        1 << tile::DecodeBytesOp::kExponent));
  return numbers;
}

Numbers PairOperand::stage(Expr step, const PairOperand *factor) const {
  if (!stagedRows.first)
    return {};
  const Layout &layout = stagedRows.first.layout();
  Expr k = b.iota(layout, 0) * tiling.depth + b.iota(layout, 2) * tiling.span +
           step * tiling.size.k;
  Numbers numbers = load(stagedRows, k);
  if (factor)
    numbers.scale =
        numbers.scale *
        factor->load(factor->rows.at(b.integer(k.type(), 0)), k).scale;

  // Rows are neighbours, for their readers. The padding spreads the spans that
  // one warp writes over the banks.
  int64_t count = layout.shape()[1], spans = layout.shape()[2];
  int64_t run = count & -count, perWarp = tile::kWarpSize / spans;
  int64_t pitch = count + (spans > 1 && count > perWarp ? perWarp : 0);
  MemoryLayout memory{tile::basesAlong(3, 1, 1, run),
                      {spans * pitch, run, pitch}};
  return mapNumbers(numbers, [&](Expr all) { return b.stage(all, memory); });
}

Layout PairOperand::besideSums() const {
  return (axis == 1 ? tiling.sums : tiling.sums.transposed()).resized(2, 1);
}

Expr PairOperand::spread(Expr perRow) const {
  if (!perRow)
    return {};
  return b.broadcast(axis == 1 ? perRow : b.transpose(perRow), tiling.sums);
}

Expr PairOperand::readOne(Expr buffer, const Layout &perRow, int64_t first,
                          int64_t span) const {
  if (!buffer)
    return {};
  if (isUniform)
    return b.read(buffer, perRow.resized(1, 1), {0, 0, span});
  return b.read(buffer, perRow, {0, first, span});
}

Numbers PairOperand::read(const Numbers &staged, int64_t first,
                          int64_t span) const {
  auto get = [&](Expr buffer) {
    return spread(readOne(buffer, besideSums(), first, span));
  };
  return {get(staged.scale),
          pair.subtracts(format) ? Expr() : get(staged.pivot),
          get(staged.residual)};
}

Layout PairOperand::besideAllSums() const {
  return besideSums().resized(1, isUniform ? 1 : rows.count);
}

Numbers PairOperand::loadRows(const Layout &layout) const {
  auto [row, inside] = rows.at(b.iota(layout, 1));
  return load({row, inside & hasTerms}, b.i32(0));
}

Numbers PairOperand::loadLast() const {
  if (pair.isStaged(format))
    return {};
  if (!early)
    return loadRows(besideAllSums());
  return mapNumbers(*early,
                    [&](Expr all) { return b.convert(all, besideAllSums()); });
}

Numbers PairOperand::pick(const Numbers &last, int64_t first) const {
  return mapNumbers(last, [&](Expr all) {
    return spread(isUniform ? all
                            : b.slice(all, 1, first, besideSums().shape()[1]));
  });
}

Expr PairOperand::decode(Expr codes, const Numbers &staged, int64_t first,
                         int64_t span) const {
  if (!PairFormat::decodes(format))
    return codes;
  const Layout &layout = codes.layout();
  Expr pivot = pair.subtracts(format)
                   ? readOne(staged.pivot, layout.resized(2, 1), first, span)
                   : b.i32(0);
  Type stored = PairFormat::storedType(format);
  if (tile::elementBits(format.compute) == 8)
    return b(tile::DecodeBytesOp::create(b, tileType(layout, b.getI8Type()),
                                         codes, b.broadcast(pivot, layout),
                                         stored, format.compute));
  if (format.hasFloatCodes())
    return widenCodes(format, codes, stored, /*finite=*/false);
  return b.decode(codes, pivot.to(b.getI8Type()), format.isSigned(),
                  format.compute);
}

Expr PairOperand::ones(const Layout &layout) const {
  if (tile::elementBits(format.compute) == 16)
    return b.integer(tileType(layout, format.compute), 1);
  auto real = dyn_cast<FloatType>(format.compute);
  return b.integer(tileType(layout, b.getI8Type()),
                   real ? APFloat::getOne(real.getFloatSemantics())
                              .bitcastToAPInt()
                              .getSExtValue()
                        : 1);
}

PairOperands::PairOperands(const PairFormat &pair, const Weights &xSource,
                           ArrayRef<const Weights *> sources,
                           const Tiling &tiling, const TilePlace &place,
                           bool xIsA)
    : x(pair, pair.x, xSource, place.xRows(tiling), tiling, xIsA ? 1 : 2,
        place.hasTerms),
      stagesProduct(pair.stagesProduct(tiling.size)) {
  for (const Weights *source : sources)
    weights.emplace_back(pair, pair.w, *source, source->rowsFor(tiling, place),
                         tiling, xIsA ? 2 : 1, place.hasTerms);
}

PairOperands::Steps PairOperands::fetch(Expr step) const {
  Step alone{x.fetch(step), stagesProduct ? Numbers() : x.stage(step)};
  Steps steps;
  for (const PairOperand &w : weights) {
    steps.w.push_back(
        {w.fetch(step), stagesProduct ? Numbers() : w.stage(step)});
    steps.x.push_back(stagesProduct ? Step{alone.codes, x.stage(step, &w)}
                                    : alone);
  }
  return steps;
}

} // namespace lowp::matmul
