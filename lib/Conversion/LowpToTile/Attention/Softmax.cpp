//===- Softmax.cpp - The online softmax over tiles of keys ----------------===//

#include "Softmax.h"

#include "../Common/Blocks.h"
#include "../Common/Floats.h"
#include "mlir/Dialect/Math/IR/Math.h"

#include <cfloat>
#include <numbers>

using namespace mlir;
using namespace lowp::tile;

namespace lowp::attention {

static Expr power(Expr exponent) {
  Builder &b = exponent.getBuilder();
  return b(Exp2Op::create(b, Value(exponent)));
}

Expr weigh(Expr logits, Expr base) {
  Builder &b = base.getBuilder();
  base =
      select(equal(base, realLike(base, -INFINITY)), realLike(base, 0), base);
  return power(logits - b.broadcast(base, logits.layout()));
}

Sums Sums::start(const Call &call, const Tiling &tiling) {
  auto filled = [&](const Layout &layout, double value) {
    return call.b.real(tileType(layout, call.b.getF32Type()), value);
  };
  return {
      filled(tiling.perRow, -INFINITY), filled(tiling.scores.perThread(1), 0),
      call.v.scalesEachKey() ? filled(tiling.perRow, FLT_MIN) : Expr(),
      Exprs(tiling.width / tiling.output.shape()[1], filled(tiling.output, 0))};
}

Exprs Sums::pack() const {
  Exprs state = {base, total};
  if (largest)
    state.push_back(largest);
  state.append(outputs);
  return state;
}

Sums Sums::unpack(const Call &call, ArrayRef<Expr> state) {
  bool hasLargest = call.v.scalesEachKey();
  return {state[0], state[1], hasLargest ? state[2] : Expr(),
          Exprs(state.drop_front(2 + hasLargest))};
}

Expr Sums::unit() const {
  return asF32((asBits(largest) + kF32FractionField) & ~kF32FractionField);
}

Sums sumOverTiles(const Call &call, const Tiling &tiling, const Place &place,
                  int64_t stages, function_ref<void(Expr, Sums &)> addTile) {
  auto step = [&](Expr index, const Exprs &state) {
    Sums sums = Sums::unpack(call, state);
    addTile(index * tiling.keys, sums);
    return sums.pack();
  };
  return Sums::unpack(call, call.b.loop(place.begin, place.end,
                                        Sums::start(call, tiling).pack(), step,
                                        stages));
}

Exprs widenTo(Expr codes, Type from, Type to) {
  Builder &b = codes.getBuilder();
  if (from == to)
    return {codes};
  if (to.isF32())
    return {convertValues(codes, from, to)};
  if (from.isInteger())
    return {b.decode(codes, b.integer(from, 0), /*isSigned=*/true, to)};
  if (from.isF16()) {
    Expr high = codes.to(to);
    return {high, (codes.f32() - high.f32()).to(to)};
  }
  if (b.sm >= kFirstSmWithFp8 && to.isF16())
    return {widenFloat(codes, from, to)};
  return {b(DecodeUnpackedOp::create(b, withElement(codes.type(), to), codes,
                                     cast<FloatType>(from), /*finite=*/false))};
}

static Expr magnitude(Expr x) {
  return x.getBuilder()(math::AbsFOp::create(x.getBuilder(), Value(x)));
}

Softmax::Softmax(const Call &call, const Tiling &tiling, const Place &place)
    : call(call), op(call.op), b(call.b), recipe(call.recipe), tiling(tiling),
      place(place), rowFactors(loadFactors(tiling.perRow)) {
  // An i8 of -128 has no negative.
  folds = recipe.byGroups && !recipe.reworksLogits &&
          (!recipe.logits.left.isInteger() || hasNoNegativeFactor());
  if (folds)
    rowFactors = magnitude(rowFactors);
  auto isBounded = [](const Operand &operand, Type code) {
    auto type = dyn_cast<QTensorType>(operand.term.value.getType());
    return (isa<Float8E4M3FNType>(code) || code.isInteger()) &&
           (!type || type.getScaleType().isF32()) &&
           !operand.term.scalesVaryAlong("s") && !operand.scalesEachKey();
  };
  hasBound =
      folds && isBounded(call.q, recipe.query) && isBounded(call.k, recipe.key);
}

/// Below 2^24 a base is rounded by at most half a power, which weights have
/// room for.
Expr Softmax::allowsUncutTiles() const {
  if (!hasBound)
    return b.i1(true);
  auto bitsOfScale = [&](const Operand &operand, Expr head) {
    auto type = dyn_cast<QTensorType>(operand.term.value.getType());
    if (!type)
      return asBits(number(1));
    Exprs coords = operand.coordsOf(
        {{'b', place.sequence}, {'g', place.keyHead}, {'h', head}});
    const Buffer &scales = operand.parts[1];
    return b.loadScalar(
               scales.pointer,
               offsetOf(b, scales, blockCoords(coords, type.getBlock()))) &
           INT32_MAX;
  };
  Expr first = place.keyHead * call.group, most = bitsOfScale(call.q, first);
  if (call.q.term.scalesVaryAlong("h"))
    most = b.loop(first + 1, first + call.group, most,
                  [&](Expr head, Exprs carried) {
                    return Exprs{max(carried[0], bitsOfScale(call.q, head))};
                  })[0];
  auto largestCode = [](Type code) { return code.isInteger() ? 128. : 448.; };
  double sums = static_cast<double>(recipe.depth) * largestCode(recipe.query) *
                largestCode(recipe.key);
  Expr factor = asF32(most) * number(std::abs(constantFactor())) *
                asF32(bitsOfScale(call.k, first));
  return factor * number(sums) < number((1 << 24) - (1 << 10));
}

double Softmax::constantFactor() const {
  double scale = op.getScaleAttr() ? op.getScaleAttr().getValueAsDouble()
                                   : 1 / std::sqrt(recipe.depth);
  return scale * (op.getSoftcapAttr()
                      ? 1 / op.getSoftcapAttr().getValueAsDouble()
                      : std::numbers::log2e);
}

bool Softmax::hasNoNegativeFactor() const {
  auto isPositive = [](Value operand) {
    auto quantize = operand.getDefiningOp<QuantizeOp>();
    return !isa<QTensorType>(operand.getType()) ||
           operand.getDefiningOp<PrepareAttentionOp>() ||
           (quantize && !quantize.getScale());
  };
  return constantFactor() >= 0 && isPositive(op.getQ()) &&
         (call.k.scalesEachKey() || isPositive(op.getK()));
}

Expr Softmax::loadFactors(const Layout &perRow) const {
  auto load = [&] {
    Rows rows = place.rows(perRow);
    Expr factors =
        call.q.loadScales(rows.point, rows.exist) * number(constantFactor());
    if (!call.k.scalesEachKey())
      factors = factors *
                call.k.loadScales({{'b', place.sequence}, {'g', place.keyHead}},
                                  rows.exist);
    return Exprs{factors};
  };
  // A branch also keeps these rows from being shared with those after a loop.
  return b.choose(place.keyCount > 0, load, [&] {
    return Exprs{b.real(tileType(perRow, b.getF32Type()), 0)};
  })[0];
}

Exprs Softmax::loadQueries(const Layout &layout, int64_t vector) const {
  Rows rows = place.rows(layout);
  Expr column = b.iota(layout, 1);
  const Buffer &q = call.q.buffer();
  Expr codes =
      b.load(q.pointer, call.q.offsetAt(rows.point) + column.i64(),
             rows.exist & (column < recipe.depth), q.storageType(), vector);
  Exprs queries = widenTo(codes, recipe.query, recipe.logits.left);
  if (!folds || hasNoNegativeFactor())
    return queries;
  Expr factors = loadFactors(layout.resized(1, 1));
  for (Expr &query : queries) {
    int64_t bits = elementBits(query.type());
    Type word = b.getIntegerType(bits);
    Expr signs = select(factors < 0, b.integer(word, 1 << (bits - 1)),
                        b.integer(word, 0));
    query = (query.bitcast(word) ^ b.broadcast(signs, layout))
                .bitcast(query.element());
  }
  return queries;
}

Expr Softmax::stageScales(const Operand &operand, Expr first,
                          int64_t warps) const {
  if (!operand.scalesEachKey())
    return {};
  Coord shape = {1, tiling.keys};
  Expr key = b.iota(Layout::blocked(shape, 1, warps), 1);
  Expr scales = operand.loadScales(place.findKeys(first, key.layout(), 1),
                                   place.isRead(first, key));
  // From 2^112 a scale could overflow a weight, so it becomes NaN.
  if (&operand == &call.v)
    scales = multiplyAdd(scales * (1 << 16), number(0), scales);
  return b.stage(scales, MemoryLayout::rowMajor(shape));
}

Expr Softmax::addBias(Expr logits, Expr first) const {
  Rows rows = place.rows(tiling.scores);
  Expr keys = rows.point['n'] = b.iota(tiling.scores, 1) + first;
  Expr bias = call.bias.load(rows.point, rows.exist & (keys < place.keyCount));
  Expr hidden = realLike(logits, -INFINITY);
  if (bias.element().isInteger())
    return select(bias, logits, hidden);
  // The least float, which many masks are made of, stays finite in base 2.
  logits = max(multiplyAdd(bias, number(std::numbers::log2e), logits),
               number(-FLT_MAX));
  return select(equal(bias, hidden), hidden, logits);
}

Expr Softmax::hideKeys(Expr logits, const Keys &keys) const {
  auto hide = [&] {
    auto [from, to] = place.shownTo(place.rows(tiling.perRow).query);
    // With a lane's part of the key on the other side, the rest is a constant.
    int64_t laneBits = combine(2, tiling.scores.lanes, kWarpSize - 1)[1];
    Expr key = b.iota(tiling.scores, 1), start = (key & laneBits) + keys.first;
    key = key & ~laneBits;
    Expr isShown = key < toScores(to) - start;
    if (from.constant() != 0)
      isShown = isShown & (key >= toScores(from) - start);
    return Exprs{select(isShown, logits, number(-INFINITY))};
  };
  auto [from, to] = place.shownToAll;
  Expr isCut = keys.cut == Cut::Sometimes
                   ? (keys.first < from) | (keys.first + tiling.keys > to)
                   : b.i1(keys.cut == Cut::Mostly);
  return b.choose(isCut, hide, [&] { return Exprs{logits}; })[0];
}

Expr Softmax::finishLogits(Expr products, const Keys &keys) const {
  Expr logits = products * toScores(rowFactors);
  if (FloatAttr cap = op.getSoftcapAttr())
    logits = b(math::TanhOp::create(b, Value(logits))) *
             number(cap.getValueAsDouble() * std::numbers::log2e);
  return hideKeys(call.bias ? addBias(logits, keys.first) : logits, keys);
}

/// The base that gives each row's largest logit, `top`, the largest weight.
Expr Softmax::chooseBase(Expr top) const {
  Expr base = top - recipe.weightShift;
  // Among huge logits that difference is rounded, and must not grow.
  return select(top - base > number(recipe.weightShift + 0.5), top, base);
}

/// All logits are finite and none is huge, so nothing needs a guard.
Softmax::Step Softmax::weighBounded(Expr products, Sums &sums) const {
  Expr largest = b.reduce(Combiner::Max, products, 1), old = sums.base;
  sums.base = max(old, multiplyAdd(largest, rowFactors,
                                   realLike(old, -recipe.weightShift)));
  Expr origin = b(arith::NegFOp::create(b, Value(sums.base)));
  return {power(multiplyAdd(products, toScores(rowFactors), toScores(origin))),
          power(old - sums.base)};
}

/// The multiply-add does not round a logit as `top` was rounded. From 2^23 that
/// could carry a weight out of range, so such a row takes the power of two
/// below its factor. Its logits are then exact, and f32 has lost their
/// fractions anyway.
Expr Softmax::weighFolded(Expr products, Sums &sums) const {
  Expr largest = b.reduce(Combiner::Max, products, 1);
  Expr top = largest * rowFactors, isHuge = magnitude(top) >= 1 << 23;
  sums.base = max(sums.base, chooseBase(top));
  Expr exact = asF32(asBits(rowFactors) & kF32ExponentField);
  Expr factors = select(isHuge, exact, rowFactors);
  Expr origin =
      select(isHuge, multiplyAdd(largest, exact, sums.base - top), sums.base);
  origin = b(arith::NegFOp::create(b, Value(origin)));
  return power(multiplyAdd(products, toScores(factors), toScores(origin)));
}

/// Multiplies v's scales into the weights, and brings those back into range
/// with a new unit. `kept` becomes what takes the old outputs to that unit.
void Softmax::foldValueScales(Expr scales, Step &step, Sums &sums) const {
  constexpr int64_t kBitsOfOne = kF32ExponentBias << kF32FractionBits;
  Expr weights = step.weights * toScores(b.read(scales, tiling.perKey, {0, 0}));
  Expr top = b.reduce(Combiner::Max, magnitude(weights), 1) *
             number(std::ldexp(1, -recipe.weightShift));
  Expr oldUnit = sums.unit();
  sums.largest = max(max(sums.largest * step.kept, top), number(FLT_MIN));
  Expr inverse = asF32(b.i32(2 * kBitsOfOne) - asBits(sums.unit()));
  step = {weights * toScores(inverse), oldUnit * step.kept * inverse};
}

Softmax::Step Softmax::weighTile(Expr products, const Keys &keys,
                                 Sums &sums) const {
  if (keys.keyScales)
    products =
        products * toScores(b.read(keys.keyScales, tiling.perKey, {0, 0}));
  Expr oldBase = sums.base;
  Step step;
  if (hasBound && keys.cut == Cut::Never) {
    step = weighBounded(products, sums);
  } else if (folds && keys.cut == Cut::Never) {
    step.weights = weighFolded(products, sums);
  } else {
    Expr logits = finishLogits(products, keys);
    sums.base = max(sums.base, chooseBase(b.reduce(Combiner::Max, logits, 1)));
    step.weights = weigh(logits, sums.base);
  }
  if (!step.kept)
    step.kept = weigh(oldBase, sums.base);
  sums.total =
      multiplyAdd(sums.total, b.broadcast(step.kept, sums.total.layout()),
                  b.reduceInThreads(Combiner::Add, step.weights));
  if (keys.valueScales)
    foldValueScales(keys.valueScales, step, sums);
  return step;
}

Expr Softmax::round(Expr weights) const {
  Type type = recipe.output.left;
  return isNarrowFloat(type) ? narrowFloat(weights, type) : weights.to(type);
}

Expr Softmax::addProduct(Expr output, Expr kept, Expr product) const {
  return multiplyAdd(output, b.broadcast(kept, tiling.output), product);
}

} // namespace lowp::attention
