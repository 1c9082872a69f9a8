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
    b.when(
        equal(typicalM, 1), [&] { stream(1); },
        [&] {
          if (!x.floats)
            return stream(b.cpu->registers / 4);
          constexpr int64_t kMostStreamedRows = 4;
          b.when(
              typicalM <= kMostStreamedRows, [&] { stream(2); },
              [&] { multiplyTall(); });
        });
    return sums;
  }

private:
  /// A vector for each lane's worth of x, in one trip from some k.
  using Reader = function_ref<Exprs(Expr)>;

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
  Expr panelAt(Expr column) const {
    return w.panelOf(place.wBatch, place.n + column);
  }
  /// The trips of `length` that cover the group from `k`.
  Expr countTrips(Expr k, int64_t length) const {
    if (x.period <= kCpuUnit ||
        x.codes.k().constant().value_or(1) % x.period == 0)
      return b.i32(x.period / length);
    return ceilDiv(min(depth - k, x.period), length);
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

  /// The sums of `count` rows over the group from `k`, each in several `chains`
  /// so that enough instructions are independent.
  Exprs multiplyFloats(const Activations::Plane &plane, Expr row, int64_t count,
                       int64_t chains, Expr k, int64_t length,
                       Reader read) const {
    bool ofHalves = plane.bytes == 2;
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
          sum = (ofHalves ? accumulateHalves : accumulate)(sum, weights[word],
                                                           own);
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
    Expr start = locate(x.narrow, row, k);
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
                loadRow(x.narrow, first, index, b.getI32Type(), word), w.width);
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

  Exprs decode(Expr panel, Expr k, int64_t length,
               const Panels::Numbers &numbers) const {
    Exprs values;
    for (Expr stored : w.loadCodes(panel, k, length, schedule.getStages()))
      values.append(w.decode(stored, numbers));
    return values;
  }

  /// Decodes in registers, for `count` rows at a time.
  void stream(int64_t count) const {
    constexpr int64_t kLength = 8;
    // A quarter of the registers hold sums, since decoding needs the others.
    int64_t chains = op.getBatchInvariant()
                         ? 1
                         : std::max<int64_t>(b.cpu->registers / 8 / count, 1);
    forEach(b.i32(0), columns, w.width, [&](Expr column) {
      Expr panel = panelAt(column);
      forEach(b.i32(0), count == 1 ? b.i32(1) : rows, count, [&](Expr row) {
        forEach(b.i32(0), depth, x.period, [&](Expr k) {
          Panels::Numbers numbers = w.loadNumbers(panel, k);
          auto read = [&](Expr at) {
            return decode(panel, at, kLength, numbers);
          };
          addToTile(x.floats
                        ? multiplyFloats(x.floats, row, count, chains, k,
                                         kLength, read)
                        : multiplyBytes(row, count, panel, k, numbers.pivot),
                    row, column, k, factorOf(panel, numbers));
        });
      });
    });
  }

  void multiplyTall() const {
    if (dot != plan::CpuDot::Halves)
      return multiplyDecoded(x.floats);
    Expr none = b.real(b.getF32Type(), 0);
    Expr tiny = b.loop(b.i32(0), ceilDiv(depth, x.period) * rows, none,
                       [&](Expr index, Exprs found) {
                         Expr flag = locate(x.summaries, index % rows,
                                            index / rows * x.period);
                         return Exprs{found[0] + loadLanes(flag, none.type())};
                       })[0];
    b.when(
        equal(tiny, none), [&] { multiplyDecoded(x.narrow); },
        [&] { multiplyDecoded(x.floats); });
  }

  /// One step of one panel in scratch, as `plane`'s instruction takes it.
  struct Decoded {
    const Activations::Plane &plane;
    Expr values, factors;
    bool hasFactors = false;
  };

  Expr valuesAt(const Decoded &decoded, Expr k, int64_t word) const {
    return b.advance(
        b.advance(decoded.values,
                  (k % kCpuStep).i64() * (w.width * decoded.plane.bytes)),
        b.i64(word * w.width * 4));
  }
  Expr factorsAt(const Decoded &decoded, Expr k) const {
    return b.advance(decoded.factors,
                     (k % kCpuStep / x.period).i64() * (w.width * 4));
  }

  void decodeGroup(Decoded &decoded, Expr panel, Expr k) const {
    constexpr int64_t kLength = 8;
    Panels::Numbers numbers = w.loadNumbers(panel, k);
    if (Expr factor = factorOf(panel, numbers)) {
      decoded.hasFactors = true;
      storeLanes(factor, factorsAt(decoded, k));
    }
    forEach(k, k + countTrips(k, kLength) * kLength, kLength, [&](Expr at) {
      Exprs values = decode(panel, at, kLength, numbers);
      auto bitsOf = [&](int64_t index) {
        return values[index].bitcast(b.getI32Type());
      };
      for (int64_t word = 0; word < kLength * decoded.plane.bytes / 4; ++word)
        storeLanes(decoded.plane.bytes == 4
                       ? values[word]
                       : (bitsOf(2 * word) >> 16) |
                             (bitsOf(2 * word + 1) & ~0xFFFF),
                   valuesAt(decoded, at, word));
    });
  }

  void multiplyRows(const Decoded &decoded, Expr row, int64_t count,
                    Expr column, Expr first, Expr end) const {
    constexpr int64_t kWords = 2;
    bool ofHalves = decoded.plane.bytes == 2;
    auto read = [&](Expr k) {
      return llvm::map_to_vector(llvm::seq(kWords), [&](int64_t word) {
        return loadLanes(valuesAt(decoded, k, word),
                         ofHalves ? Type(b.getI32Type()) : b.getF32Type(),
                         w.width);
      });
    };
    forEach(first, end, x.period, [&](Expr k) {
      Exprs partials =
          multiplyFloats(decoded.plane, row, count, /*chains=*/1, k,
                         kWords * 4 / decoded.plane.bytes, read);
      addToTile(partials, row, column, k,
                decoded.hasFactors
                    ? loadLanes(factorsAt(decoded, k), b.getF32Type(), w.width)
                    : Expr());
    });
  }

  void multiplyDecoded(const Activations::Plane &plane) const {
    constexpr int64_t kLastRows = 4;
    int64_t count = b.cpu->registers * 3 / 8;
    Decoded decoded{plane, reserve(kCpuStep * w.width),
                    reserve(kCpuStep / x.period * w.width)};
    // Rows go in the tallest runs, but for those that shorter ones cover
    // better.
    Expr tall = (rows + (count - 1) % kLastRows) / count * count;
    // The panels take turns, so that they share each step of x.
    forEach(b.i32(0), depth, kCpuStep, [&](Expr first) {
      Expr end = min(first + kCpuStep, depth);
      forEach(b.i32(0), columns, w.width, [&](Expr column) {
        forEach(first, end, x.period,
                [&](Expr k) { decodeGroup(decoded, panelAt(column), k); });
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
