//===- Place.cpp - Which rows and keys a block takes ----------------------===//

#include "Attention.h"

#include "lowp/Dialect/Tile/IR/Arithmetic.h"

using namespace mlir;

namespace lowp::attention {

static Expr clampTo(Expr value, Expr most) { return min(max(value, 0), most); }

/// The quotient and the remainder, by a reciprocal that the host makes of
/// `divisor`. A GPU divides in vector registers, and would keep all that
/// follows from a block's number there.
static std::pair<Expr, Expr> divide(Expr number, Expr divisor) {
  Builder &b = number.getBuilder();
  if (divisor.constant())
    return {number / divisor, number % divisor};
  Expr reciprocal =
      b.onHost([&] { return (b.i64(UINT32_MAX) / divisor).i32(); });
  auto widen = [&](Expr x) { return x.unsignedTo(b.getI64Type()); };
  Expr quotient = (widen(number) * widen(reciprocal) >> 32).i32();
  // Below 2^31, that is at most 1 short.
  quotient =
      select(number - quotient * divisor >= divisor, quotient + 1, quotient);
  return {quotient, number - quotient * divisor};
}

Expr Place::countTiles(const Call &call, const Tiling &tiling) {
  Expr tiles = ceilDiv(call.size('s').i64() * call.group, tiling.rows);
  if (!call.queryStarts)
    return tiles * call.size('b');
  // Each sequence may end in a short tile, and so may the queries before them.
  return select(tiles > 0, tiles + call.size('b') + 1, tiles);
}

Place::Place(const Call &call, const Tiling &tiling, Expr block, Expr tiles,
             Expr parts)
    : call(call), tiling(tiling), b(call.b) {
  tiles = b.onHost([&] { return max(tiles, 1).i32(); });
  Expr index;
  std::tie(index, part) = divide(block, parts);
  std::tie(keyHead, index) = divide(index, tiles);
  // Under a causal mask the last tiles take longest, so they start first.
  index = tiles - 1 - index;
  if (call.queryStarts)
    findPacked(index);
  else
    findPadded(index, b.onHost([&] {
      return max(tiles / max(call.size('b'), 1), 1);
    }));
  findSteps(parts);
}

void Place::findPadded(Expr index, Expr tiles) {
  std::tie(sequence, tile) = divide(index, tiles);
  firstQuery = firstKey = b.i32(0);
  auto lengthOf = [&](const Operand &lengths, Expr room) {
    return lengths ? clampTo(lengths.entry(sequence), room) : room;
  };
  storedQueries = call.size('s');
  queryCount = lengthOf(call.queryLengths, storedQueries);
  keyCount = lengthOf(call.keyLengths, call.keyRoom);
}

/// Combines `identity` and a term for each of the first `count` starts, which
/// is made of its number and its clamped value. Each warp does all of that.
Expr Place::foldStarts(const Operand &starts, Expr count, Expr room,
                       tile::Combiner combiner, Expr identity,
                       function_ref<Expr(Expr, Expr)> term) const {
  constexpr int64_t kAtOnce = 4 * tile::kWarpSize;
  Layout layout = Layout::blocked({kAtOnce}, 1, 1);
  layout.warps.assign(llvm::Log2_64(tiling.warps), {0});
  Expr all = b.loop(
      b.i32(0), ceilDiv(count, kAtOnce), b.broadcast(identity, layout),
      [&](Expr trip, Exprs carried) {
        Expr number = b.iota(layout, 0) + trip * kAtOnce,
             exists = number < count;
        Expr start = clampTo(
            starts.load({{AttentionOp::kStartsLabel, number}}, exists), room);
        Expr own = select(exists, term(number, start), identity);
        return Exprs{tile::combineBy(combiner, carried[0], own)};
      })[0];
  return b(tile::ToScalarOp::create(b, Value(b.reduce(combiner, all, 0))));
}

/// The runs of queries are those before all sequences, each sequence's, and
/// those after them. The tiles of run r are numbered from r plus the whole
/// tiles that would fit before it. So a start rules out all later runs from
/// some number on, whether or not the starts are in order.
void Place::findPacked(Expr index) {
  Expr sequences = call.size('b'), zero = b.i32(0);
  auto endOf = [&](const Operand &starts, Expr run, Expr first, Expr room) {
    Expr entry = starts.entry(min(run, sequences));
    return select(run > sequences, room, min(max(entry, first), room));
  };
  auto tilesBefore = [&](Expr query) {
    return query * call.group / tiling.rows;
  };
  Expr run = foldStarts(call.queryStarts, sequences + 1, call.size('s'),
                        tile::Combiner::Min, sequences + 1,
                        [&](Expr number, Expr start) {
                          return max(number, index - tilesBefore(start));
                        });
  auto firstOf = [&](const Operand &starts, Expr room) {
    return starts ? foldStarts(starts, run, room, tile::Combiner::Max, zero,
                               [](Expr, Expr start) { return start; })
                  : zero;
  };
  Expr isSequence = (run > 0) & (run <= sequences);
  sequence = run - 1;
  firstQuery = firstOf(call.queryStarts, call.size('s'));
  firstKey = firstOf(call.keyStarts, call.keyRoom);
  tile = index - run - tilesBefore(firstQuery);
  storedQueries =
      endOf(call.queryStarts, run, firstQuery, call.size('s')) - firstQuery;
  queryCount = select(isSequence, storedQueries, zero);
  keyCount = b.choose(
      isSequence,
      [&] {
        return Exprs{
            call.keyStarts
                ? endOf(call.keyStarts, run, firstKey, call.keyRoom) - firstKey
                : clampTo(call.keyLengths.entry(sequence), call.keyRoom)};
      },
      [&] { return Exprs{zero}; })[0];
}

void Place::findSteps(Expr parts) {
  Expr first = tile * tiling.rows / call.group;
  Expr last = min(((tile + 1) * tiling.rows - 1) / call.group, queryCount - 1);
  auto [firstFrom, firstTo] = shownTo(first);
  auto [lastFrom, lastTo] = shownTo(last);
  shownToAll = {lastFrom, firstTo};
  firstShown = firstFrom;
  begin = firstFrom / tiling.keys;
  end = select(first <= last, ceilDiv(max(lastTo, 0), tiling.keys), begin);
  if (parts.constant() == 1)
    return;
  Expr share = ceilDiv(max(end - begin, 0), parts);
  begin = begin + part * share;
  end = min(begin + share, end);
}

Rows Place::rows(const Layout &layout) const {
  Expr row = b.iota(layout, 0) + tile * tiling.rows, query = row / call.group;
  return {{{'b', sequence},
           {'h', row % call.group + keyHead * call.group},
           {'s', query + firstQuery}},
          query,
          query < storedQueries,
          query < queryCount};
}

std::pair<Expr, Expr> Place::shownTo(Expr query) const {
  // No key is this far from a query, and no sum with it leaves an i32.
  constexpr int64_t kFar = int64_t{1} << 30;
  AttentionOp op = call.op;
  int64_t left = -1, right = -1;
  if (DenseI64ArrayAttr window = op.getWindowAttr())
    std::tie(left, right) = std::pair(window[0], window[1]);
  if (op.getMask().value_or(Mask::None) != Mask::None)
    right = 0;
  Expr position = op.getMask() == Mask::CausalTopLeft
                      ? query
                      : query + (keyCount - queryCount);
  return {left < 0 ? b.i32(0) : max(position - std::min(left, kFar), 0),
          right < 0 ? keyCount
                    : min(position + (std::min(right, kFar) + 1), keyCount)};
}

/// Where a thread's keys are sure to share a page, it looks that up once.
Expr Place::findPages(Expr first, const Layout &layout, unsigned axis) const {
  Expr rows = max(call.size('r'), 1);
  auto lookUp = [&](Expr keys) {
    Expr page =
        call.pages.load({{'b', sequence}, {'c', keys / rows}}, keys < keyCount);
    return clampTo(page, call.size('p') - 1);
  };
  int64_t run = std::gcd(rows.constant().value_or(1), tiling.keys);
  Layout onePage = layout.resized(axis, run);
  if (b.cpu || onePage.threads() != layout.threads())
    return lookUp(b.iota(layout, axis) + first);
  Exprs pages;
  for (int64_t start = 0; start < tiling.keys; start += run)
    pages.push_back(b.broadcast(
        lookUp(b.broadcast(first + start, layout.resized(0, 1).resized(1, 1))),
        onePage));
  return b.convert(b.concat(pages, axis), layout);
}

Expr Place::isRead(Expr first, Expr key) const {
  Expr exists = key < keyCount - first;
  return call.pages && firstShown.constant() != 0
             ? exists & (key >= firstShown - first)
             : exists;
}

Point Place::findKeys(Expr first, const Layout &layout, unsigned axis) const {
  Expr keys = b.iota(layout, axis) + first;
  if (!call.pages)
    return {{'b', sequence}, {'g', keyHead}, {'n', keys + firstKey}};
  return {{'p', findPages(first, layout, axis)},
          {'r', keys % max(call.size('r'), 1)},
          {'g', keyHead}};
}

} // namespace lowp::attention
