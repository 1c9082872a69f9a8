//===- Sums.cpp - The main loops of a CPU's matmul ------------------------===//
//
// Registers hold a few rows by one panel of one group's sums, which are of
// unscaled codes. At the group's end they are scaled and added to the tile's
// sums in scratch. With few rows, or with bytes, weights are decoded in
// registers as they stream by. Otherwise each step of a panel is decoded once,
// into the first cache, for all rows of the tile.
//
//===----------------------------------------------------------------------===//

#include "Sums.h"

#include "lowp/Dialect/Tile/IR/Vectors.h"

using namespace mlir;
using namespace lowp::tile;

namespace lowp::matmul {

namespace {
class CpuSums {
public:
  CpuSums(plan::MatmulOp op, const Activations &x, const Panels &w,
          const TilePlace &place)
      : op(op), b(place.m.getBuilder()), x(x), w(w), place(place),
        schedule(plan::getSchedules(op).front()), size(schedule.getTileSize()),
        dot(*plan::getCpuDot(op)), rows(min(place.mEnd - place.m, size.m)),
        columns(min(w.codes.rows.total.i32() - place.n, size.n)),
        depth(select(place.hasTerms, x.codes.k().i32(), b.i32(0))),
        sums(reserve((size.m + kSpareRows) * size.n)) {}

  Expr emit(Expr typicalM) {
    b.stride(b.i32(0), rows * size.n, b.i32(w.width), [&](Expr first) {
      storeLanes(zeros(op.getSumType()), b.advance(sums, first * 4));
    });
    if (x.values.bytes == 1)
      b.when(
          equal(typicalM, 1), [&] { stream(1); },
          [&] { stream(b.cpu->registers / 4); });
    else if (dot == plan::CpuDot::Floats)
      multiply(typicalM, {{1, 1}, {4, 2}});
    else
      b.when(
          hasTiny(), [&] { multiplyDecoded(/*flushes=*/false); },
          [&] {
            const std::array<Stream, 3> streams = {{{1, 1}, {4, 4}, {32, 8}}};
            multiply(typicalM,
                     ArrayRef(streams).drop_back(looksUpPairs() ? 0 : 1));
          });
    return sums;
  }

private:
  /// The k that are decoded at a time.
  static constexpr int64_t kTrip = 8;

  /// A vector for each lane's worth of x, in one trip from some k.
  using Reader = function_ref<Exprs(Expr)>;

  /// A loop that decodes in registers: the most rows that it is for, and how
  /// many it takes at a time.
  struct Stream {
    int64_t mostRows, count;
  };

  void multiply(Expr typicalM, ArrayRef<Stream> streams) const {
    if (streams.empty())
      return multiplyDecoded(/*flushes=*/true);
    b.when(
        typicalM <= streams.front().mostRows,
        [&] { stream(streams.front().count); },
        [&] { multiply(typicalM, streams.drop_front()); });
  }

  Expr reserve(int64_t words) const {
    return b(ScratchOp::create(b, pointerType(b.getContext()), words * 4));
  }
  Expr zeros(Type element) const {
    return b.integer(VectorType::get(w.width, element), 0);
  }
  void forEach(Expr begin, Expr end, int64_t step,
               function_ref<void(Expr)> body) const {
    b.stride(begin, end, b.i32(step), body);
  }
  bool looksUpPairs() const {
    return dot == plan::CpuDot::Halves && w.run == 8;
  }
  Expr panelAt(Expr column) const {
    return w.panelOf(place.wBatch, place.n + column);
  }
  /// The trips of `length` that cover the group from `k`.
  Expr countTrips(Expr k, int64_t length) const {
    if (x.period <= kCpuUnit ||
        x.codes.k().constant().value_or(1) % x.period == 0)
      return b.i32(x.period / length);
    // The order within a decoded trip may not be that of k.
    return ceilDiv(ceilDiv(min(depth - k, x.period), kTrip) * kTrip, length);
  }

  /// One 32-bit word for each of some rows, starting at an address.
  Expr loadRow(const Activations::Plane &plane, Expr first, int64_t row,
               Type element, int64_t word = 0) const {
    return loadLanes(b.advance(first, b.i64(row * plane.rowBytes() + 4 * word)),
                     element);
  }
  Expr locate(const Activations::Plane &plane, Expr row, Expr k) const {
    return x.locate(plane, place.batch, place.m + row, k);
  }

  /// What multiplies a group's sums, apart from the scale of x.
  Expr factorOf(Expr panel, const Panels::Numbers &numbers) const {
    if (!w.format.global || hasLateGlobal(x, w))
      return numbers.factor();
    return numbers.scale *
           loadLanes(w.globalsOf(panel), b.getF32Type(), w.width);
  }

  void addToTile(ArrayRef<Expr> partials, Expr row, Expr column, Expr k,
                 Expr factor) const {
    Expr first = b.advance(sums, (row * size.n + column).i64() * 4);
    Expr scales = x.scales ? locate(x.scales, row, k) : Expr();
    for (int64_t index = 0; index < std::ssize(partials); ++index) {
      Expr address = b.advance(first, b.i64(index * size.n * 4)), both = factor;
      if (scales) {
        Expr own = loadRow(x.scales, scales, index, b.getF32Type());
        both = factor ? factor * own : own;
      }
      Expr total = loadLanes(address, op.getSumType(), w.width);
      storeLanes(both ? accumulate(total, partials[index], both)
                      : total + partials[index].to(total.element()),
                 address);
    }
  }

  /// Of a word of each operand. Only if it `flushes` may a subnormal count as
  /// 0.
  Expr addProducts(Expr sum, Expr lhs, Expr rhs, bool flushes) const {
    if (dot == plan::CpuDot::Floats)
      return accumulate(sum, lhs, rhs);
    if (flushes)
      return accumulateHalves(sum, lhs, rhs);
    Type f32 = b.getF32Type();
    sum = accumulate(sum, (lhs << 16).bitcast(f32), (rhs << 16).bitcast(f32));
    return accumulate(sum, (lhs & ~0xFFFF).bitcast(f32),
                      (rhs & ~0xFFFF).bitcast(f32));
  }

  /// The sums of `count` rows over the group from `k`, each in several `chains`
  /// so that enough instructions are independent.
  Exprs multiplyFloats(Expr row, int64_t count, int64_t chains, Expr k,
                       int64_t length, bool flushes, Reader read) const {
    const Activations::Plane &plane = x.values;
    Expr start = locate(plane, row, k);
    auto addTrip = [&](Expr trip, Exprs partials) {
      Expr first = b.advance(start, (trip * length).i64() * plane.bytes);
      Exprs weights = read(k + trip * length);
      for (int64_t word = 0; word < std::ssize(weights); ++word)
        for (int64_t index = 0; index < count; ++index) {
          Expr &sum = partials[word % chains * count + index];
          Expr own =
              splat(loadRow(plane, first, index, weights[word].element(), word),
                    w.width);
          sum = addProducts(sum, weights[word], own, flushes);
        }
      return partials;
    };
    Exprs partials =
        b.loop(b.i32(0), countTrips(k, length),
               Exprs(count * chains, zeros(b.getF32Type())), addTrip);
    for (int64_t half = chains / 2 * count; half >= count; half /= 2)
      for (int64_t index = 0; index < half; ++index)
        partials[index] = partials[index] + partials[index + half];
    partials.truncate(count);
    return partials;
  }

  /// The same for bytes. Their sums are below 2^24, and so exact as floats.
  Exprs multiplyBytes(Expr row, int64_t count, Expr panel, Expr k,
                      Expr pivot) const {
    bool inPairs = dot == plan::CpuDot::BytePairs;
    // With several rows, a longer trip would make LLVM spill.
    int64_t length = count == 1 ? std::min(x.period, kCpuUnit) : 8;
    int64_t chains = count == 1 && !inPairs ? 2 : 1;
    Expr start = locate(x.values, row, k);
    auto addTrip = [&](Expr trip, Exprs partials) {
      Expr first = b.advance(start, (trip * length).i64());
      int64_t word = 0;
      for (Expr stored :
           w.loadCodes(panel, k + trip * length, length, schedule.getStages()))
        for (int64_t shift = 0; shift < w.run; shift += 4, ++word) {
          Expr bytes = w.run == 4 ? stored : (stored >> shift) & 0x0F0F0F0F;
          for (int64_t index = 0; index < count; ++index) {
            Expr &sum = partials[word % chains * count + index];
            Expr own = splat(
                loadRow(x.values, first, index, b.getI32Type(), word), w.width);
            sum = inPairs ? sum + addBytePairs(bytes, own)
                          : accumulateBytes(sum, bytes, own);
          }
        }
      return partials;
    };
    Exprs partials(
        count * chains,
        inPairs ? b.integer(VectorType::get(2 * w.width, b.getI16Type()), 0)
                : zeros(b.getI32Type()));
    partials = length == x.period
                   ? addTrip(b.i32(0), partials)
                   : b.loop(b.i32(0), countTrips(k, length), partials, addTrip);
    if (chains == 2)
      partials = {partials[0] + partials[1]};
    Expr summaries = locate(x.summaries, row, k);
    for (auto [index, sum] : llvm::enumerate(partials))
      sum = accumulate((inPairs ? addHalfPairs(sum) : sum).f32(), pivot * -1,
                       loadRow(x.summaries, summaries, index, b.getF32Type()));
    return partials;
  }

  /// `kTrip` of k, as the instruction takes them.
  Exprs decode(Expr panel, Expr k, const Panels::Numbers &numbers) const {
    Exprs values, codes = w.loadCodes(panel, k, kTrip, schedule.getStages());
    if (looksUpPairs())
      return w.lookUpPairs(codes.front(), numbers);
    for (Expr stored : codes)
      values.append(w.decode(stored, numbers));
    if (dot == plan::CpuDot::Floats)
      return values;
    return llvm::map_to_vector(llvm::seq(kTrip / 2), [&](int64_t pair) {
      return (values[2 * pair].bitcast(b.getI32Type()) >> 16) |
             (values[2 * pair + 1].bitcast(b.getI32Type()) & ~0xFFFF);
    });
  }

  /// Decodes in registers, for `count` rows at a time.
  void stream(int64_t count) const {
    // A quarter of the registers hold sums, since decoding needs the others.
    int64_t chains = op.getBatchInvariant()
                         ? 1
                         : std::max<int64_t>(b.cpu->registers / 8 / count, 1);
    forEach(b.i32(0), columns, w.width, [&](Expr column) {
      Expr panel = panelAt(column);
      forEach(b.i32(0), count == 1 ? b.i32(1) : rows, count, [&](Expr row) {
        forEach(b.i32(0), depth, x.period, [&](Expr k) {
          Panels::Numbers numbers =
              w.loadNumbers(panel, k, schedule.getStages());
          auto read = [&](Expr at) { return decode(panel, at, numbers); };
          addToTile(x.values.bytes == 1
                        ? multiplyBytes(row, count, panel, k, numbers.pivot)
                        : multiplyFloats(row, count, chains, k, kTrip,
                                         /*flushes=*/true, read),
                    row, column, k, factorOf(panel, numbers));
        });
      });
    });
  }

  /// Whether the tile has a bf16 that its instruction might flush.
  Expr hasTiny() const {
    Expr lanes =
        vectorOf(b, b.getI32Type(), llvm::to_vector(llvm::seq(kSpareRows)));
    Expr none = b.integer(lanes.type(), 0);
    Expr found = b.loop(
        b.i32(0), ceilDiv(rows, kSpareRows), none, [&](Expr run, Exprs before) {
          Expr row = run * kSpareRows;
          Expr own = b.loop(
              b.i32(0), ceilDiv(depth, x.period), none,
              [&](Expr group, Exprs flags) {
                return Exprs{flags[0] | loadLanes(locate(x.summaries, row,
                                                         group * x.period),
                                                  b.getI32Type(), kSpareRows)};
              })[0];
          return Exprs{before[0] | select(lanes + row < rows, own, none)};
        })[0];
    for (int64_t half = kSpareRows / 2; half > 0; half /= 2)
      found = takeLanes(found, 0, half) | takeLanes(found, half, half);
    return notEqual(takeLane(found, 0), 0);
  }

  /// One step of one panel in scratch, as the instruction takes it.
  struct Decoded {
    Expr values, factors;
    bool flushes, hasFactors = false;
  };

  Expr valuesAt(const Decoded &decoded, Expr k, int64_t word) const {
    return b.advance(b.advance(decoded.values, (k % kCpuStep).i64() *
                                                   (w.width * x.values.bytes)),
                     b.i64(word * w.width * 4));
  }
  Expr factorsAt(const Decoded &decoded, Expr k) const {
    return b.advance(decoded.factors,
                     (k % kCpuStep / x.period).i64() * (w.width * 4));
  }

  void decodeGroup(Decoded &decoded, Expr panel, Expr k) const {
    Panels::Numbers numbers = w.loadNumbers(panel, k, schedule.getStages());
    if (Expr factor = factorOf(panel, numbers)) {
      decoded.hasFactors = true;
      storeLanes(factor, factorsAt(decoded, k));
    }
    forEach(k, k + countTrips(k, kTrip) * kTrip, kTrip, [&](Expr at) {
      for (auto [word, value] : llvm::enumerate(decode(panel, at, numbers)))
        storeLanes(value, valuesAt(decoded, at, word));
    });
  }

  void multiplyRows(const Decoded &decoded, Expr row, int64_t count,
                    Expr column, Expr first, Expr end) const {
    constexpr int64_t kWords = 2;
    bool ofHalves = dot == plan::CpuDot::Halves;
    Expr nextStep = locate(x.values, row, first + kCpuStep);
    auto read = [&](Expr k) {
      // Pairs are multiplied faster than the processor finds the next of x.
      if (ofHalves)
        prefetch(
            b.advance(nextStep, (k - first).i64() * (count * x.values.bytes)),
            count * kWords * 4);
      return llvm::map_to_vector(llvm::seq(kWords), [&](int64_t word) {
        return loadLanes(valuesAt(decoded, k, word),
                         ofHalves ? Type(b.getI32Type()) : b.getF32Type(),
                         w.width);
      });
    };
    forEach(first, end, x.period, [&](Expr k) {
      Exprs partials =
          multiplyFloats(row, count, /*chains=*/1, k,
                         kWords * 4 / x.values.bytes, decoded.flushes, read);
      addToTile(partials, row, column, k,
                decoded.hasFactors
                    ? loadLanes(factorsAt(decoded, k), b.getF32Type(), w.width)
                    : Expr());
    });
  }

  void multiplyDecoded(bool flushes) const {
    constexpr int64_t kLastRows = 4;
    int64_t count = b.cpu->registers * 3 / 8;
    Decoded decoded{reserve(kCpuStep * w.width),
                    reserve(kCpuStep / x.period * w.width), flushes};
    // Rows go in the tallest runs, but for those that shorter ones cover
    // better.
    Expr tall =
        flushes ? (rows + (count - 1) % kLastRows) / count * count : b.i32(0);
    // The panels take turns, so that they share each step of x.
    forEach(b.i32(0), depth, kCpuStep, [&](Expr first) {
      Expr end = min(first + kCpuStep, depth);
      forEach(b.i32(0), columns, w.width, [&](Expr column) {
        forEach(first, end, x.period,
                [&](Expr k) { decodeGroup(decoded, panelAt(column), k); });
        if (flushes)
          forEach(b.i32(0), tall, count, [&](Expr row) {
            multiplyRows(decoded, row, count, column, first, end);
          });
        forEach(tall, rows, kLastRows, [&](Expr row) {
          multiplyRows(decoded, row, kLastRows, column, first, end);
        });
      });
    });
  }

  mutable plan::MatmulOp op;
  Builder &b;
  const Activations &x;
  const Panels &w;
  const TilePlace &place;
  plan::ScheduleAttr schedule;
  Mnk size;
  plan::CpuDot dot;
  /// What the tile has of each axis, as i32.
  Expr rows, columns, depth;
  Expr sums;
};
} // namespace

Expr emitCpuSums(plan::MatmulOp op, const Activations &x, const Panels &weights,
                 const TilePlace &place, Expr typicalM) {
  return CpuSums(op, x, weights, place).emit(typicalM);
}

} // namespace lowp::matmul
