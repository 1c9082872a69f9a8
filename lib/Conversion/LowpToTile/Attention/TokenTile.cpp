//===- TokenTile.cpp - Tokens of one head, rotated as they load -----------===//

#include "TokenTile.h"

#include "../Common/Floats.h"

using namespace mlir;
using namespace lowp::tile;

namespace lowp::attention {

Layout TokenTile::layoutFor(const Tokens &tokens) {
  int64_t run = tokens.warps * kVector;
  Layout layout = Layout::blocked({kRows, run}, kVector, tokens.warps);
  return layout.resized(1,
                        llvm::divideCeilSigned(tokens.channels(), run) * run);
}

TokenTile::TokenTile(const Tokens &tokens, Point head, Expr first, int64_t step,
                     Expr count)
    : layout(layoutFor(tokens)), tokens(tokens), b(first.getBuilder()),
      head(std::move(head)), first(first), count(count), step(step) {
  Layout perRow = layout.resized(1, 1);
  isPresent = contains(perRow);
  if (!tokens.positions)
    return;
  positions = tokens.positions.load(locate(perRow), isPresent);
  isPresent = isPresent & (positions >= 0);
}

Point TokenTile::locate(const Layout &own) const {
  Point point = head;
  point[tokens.tokenLabel()] = b.iota(own, 0) * step + first;
  point[tokens.channelLabel()] = b.iota(own, 1);
  return point;
}

Expr TokenTile::contains(const Layout &own) const {
  return (b.iota(own, 0) * step < count - first) &
         (b.iota(own, 1) < tokens.channels());
}

/// The operand's channels are contiguous, and its tokens aligned.
Expr TokenTile::loadChannels(const Operand &operand, Point point, Expr channels,
                             Expr mask, int64_t vector) const {
  const Buffer &buffer = operand.buffer();
  point.erase(operand.term.labels.back());
  return b
      .load(buffer.pointer, operand.offsetAt(point) + channels.i64(),
            b.broadcast(isPresent, mask.layout()) & mask, buffer.storageType(),
            std::min(vector, kMaxVectorBits / buffer.bits))
      .f32();
}

/// For each element of `half`, two neighbours in `whole`, whose first register
/// bit parts them.
static Expr repeatEach(Expr half, const Layout &whole) {
  Builder &b = half.getBuilder();
  Layout pairs = half.layout();
  for (Coord &basis :
       llvm::concat<Coord>(pairs.registers, pairs.lanes, pairs.warps))
    basis.push_back(0);
  pairs.repeats.push_back(1);
  Expr single = b.relabel(half, pairs);
  pairs.registers.insert(pairs.registers.begin(), {0, 0, 1});
  return b.relabel(b.broadcast(single, pairs), whole);
}

Expr TokenTile::turnPairs(Expr x) const {
  int64_t pairs = getTensorShape(tokens.cos.term.value.getType()).back();
  Expr channel = b.iota(layout, 1), turns = channel < 2 * pairs;
  Expr rows = min(positions, (tokens.cos.buffer().sizes[0] - 1).i32());
  auto loadTable = [&](const Operand &table, Expr angles, Expr mask,
                       int64_t vector) {
    return loadChannels(table, {{'t', b.broadcast(rows, angles.layout())}},
                        angles, mask, vector);
  };
  Expr isSecond, other, cos, sin;
  if (tokens.interleaved) {
    Layout half = layout;
    half.registers.erase(half.registers.begin());
    for (Coord &basis : llvm::concat<Coord>(half.registers, half.lanes))
      basis[1] /= 2;
    Expr angles = b.iota(half, 1);
    cos = repeatEach(loadTable(tokens.cos, angles, angles < pairs, kVector / 2),
                     layout);
    sin = repeatEach(loadTable(tokens.sin, angles, angles < pairs, kVector / 2),
                     layout);
    isSecond = equal(channel & 1, 1);
    other = b.swap(x, 1, 1);
  } else {
    int64_t vector = std::gcd(pairs, kVector);
    isSecond = channel >= pairs;
    Expr angles = select(isSecond, channel - pairs, channel);
    cos = loadTable(tokens.cos, angles, turns, vector);
    sin = loadTable(tokens.sin, angles, turns, vector);
    other = llvm::isPowerOf2_64(pairs) && pairs < layout.extent()[1]
                ? b.swap(x, 1, pairs)
                : loadChannels(tokens.input, locate(layout),
                               select(isSecond, angles, channel + pairs), turns,
                               vector);
  }
  Expr straight = x * cos, crossed = other * sin;
  return select(turns, select(isSecond, straight + crossed, straight - crossed),
                x);
}

Expr TokenTile::mixChannels(Expr x) const {
  int64_t order = tokens.channels() & -tokens.channels();
  for (int64_t bit = 1; bit < order; bit *= 2) {
    Expr sign = select(equal(b.iota(layout, 1) & bit, 0), realLike(x, 1),
                       realLike(x, -1));
    x = multiplyAdd(x, sign, b.swap(x, 1, bit));
  }
  return x * realLike(x, 1 / std::sqrt(order));
}

Expr TokenTile::load() const {
  Expr channel = b.iota(layout, 1);
  Expr x = loadChannels(tokens.input, locate(layout), channel,
                        channel < tokens.channels(), kVector);
  if (tokens.cos)
    x = turnPairs(x);
  return tokens.hadamard ? mixChannels(x) : x;
}

} // namespace lowp::attention
