//===- Results.cpp - From an attention's sums to its results --------------===//

#include "Attention.h"

#include "../Common/Floats.h"
#include "../Quantize/Rules.h"
#include "../Quantize/Variants.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "llvm/Support/SaveAndRestore.h"

#include <numbers>

using namespace mlir;
using namespace lowp::tile;

namespace lowp::attention {

/// In base 2, and minus infinity for a total of 0.
static Expr logOfTotal(Expr base, Expr total) {
  Builder &b = base.getBuilder();
  return base + b(math::Log2Op::create(b, Value(total)));
}

static void storeFloats(const Operand &target, const Point &point, Expr mask,
                        Expr values) {
  storeElements(values.getBuilder(), target.buffer(), target.coordsOf(point),
                mask, values.to(target.buffer().element));
}

static void storeLse(const Call &call, const Point &point, Expr mask,
                     Expr inBase2) {
  if (call.lse)
    storeFloats(call.lse, point, mask,
                inBase2 * realLike(inBase2, std::numbers::ln2));
}

namespace {
/// Runs of a tile's channels, [rows, channels], which follow one another.
struct Outputs {
  const Call &call;
  /// Where the rows lie, and which of them are stored.
  Point point;
  Expr areStored;
  /// A thread has this many neighbouring channels.
  int64_t vector;
  Exprs runs;
  /// The same as `point`, in a layout that has fewer columns.
  std::function<Point(const Layout &)> perRow;

  /// Sets the channels in `at`, and returns the mask.
  Expr locate(size_t run, Point &at) const {
    const Layout &layout = areStored.layout();
    at = point;
    at['e'] =
        call.b.iota(layout, 1) + static_cast<int64_t>(run) * layout.shape()[1];
    return areStored & (at['e'] < call.recipe.width);
  }

  void store(Operand target, ArrayRef<Expr> values) const {
    Builder &b = call.b;
    Buffer &buffer = target.parts.front();
    auto storeAll = [&](int64_t length) {
      for (auto [run, tile] : llvm::enumerate(values)) {
        Point at;
        Expr mask = locate(run, at);
        b.store(tile, buffer.pointer, target.offsetAt(at), mask, length);
      }
    };
    if (vector == 1)
      return storeAll(1);
    b.when(
        b.onHost([&] {
          return quantize::holdsRuns(buffer, buffer.rank() - 1, vector);
        }),
        [&] {
          llvm::SaveAndRestore unit(buffer.strides.back(), b.i64(1));
          storeAll(vector);
        },
        [&] { storeAll(1); });
  }

  void storeCodes(QuantizeOp op, const Operand &target,
                  ArrayRef<Expr> rounded) const {
    Exprs codes;
    for (auto [run, values] : llvm::enumerate(rounded)) {
      Point at;
      Expr mask = locate(run, at);
      if (!target.term.scalesVaryAlong("e")) {
        at.erase('e');
        mask = areStored;
      }
      BlockNumbers numbers = loadBlockNumbers(op.getType(), target.parts,
                                              target.coordsOf(at), mask);
      codes.push_back(quantize::computeCodes(op, values, {numbers},
                                             /*random=*/Expr(),
                                             quantize::ScalesAre::Shared));
    }
    store(target, codes);
  }

  void raise(const Operand &amax, ArrayRef<Expr> rounded) const {
    Builder &b = call.b;
    StringRef kept = amax.term.labels;
    auto combine = [&](Expr most, const Point &at) {
      b.atomic(Combiner::Max, most, amax.buffer().pointer,
               b.broadcast(amax.offsetAt(at), most.layout()), most > 0);
    };
    Expr all;
    for (auto [run, values] : llvm::enumerate(rounded)) {
      Point at;
      Expr most =
          select(locate(run, at), magnitudeBits(values.f32()), b.i32(0));
      if (kept.contains('e'))
        combine(most, at);
      all = all ? max(all, most) : most;
    }
    if (kept.contains('e'))
      return;
    all = b.reduceInWarps(Combiner::Max, all, 1);
    if (kept.find_first_of("hs") == StringRef::npos)
      return combine(b.reduceInWarps(Combiner::Max, all, 0), point);
    combine(all, perRow(all.layout()));
  }

  /// Stores the op's result, and those of the ops that are fused to it.
  void finish() const {
    Exprs rounded = llvm::map_to_vector(
        runs, [&](Expr run) { return run.to(call.output.buffer().element); });
    if (call.storesOutput)
      store(call.output, rounded);
    for (const auto &[op, target] : call.quantizes)
      storeCodes(op, target, rounded);
    for (const Operand &amax : call.amaxes)
      raise(amax, rounded);
  }
};
} // namespace

/// Multiplies the sums by `factors`, and by the scales that v still has.
static Exprs scaleOutputs(const Call &call, const Tiling &tiling,
                          const Place &place, const Sums &sums, Expr factors,
                          Expr hasKeys) {
  Builder &b = call.b;
  auto spread = [&](Expr tile) { return b.broadcast(tile, tiling.output); };
  Layout perChannel = tiling.output.resized(0, 1);
  if (!call.v.term.scalesVaryAlong("e"))
    perChannel = perChannel.resized(1, 1);
  Exprs outputs;
  for (auto [run, sum] : llvm::enumerate(sums.outputs)) {
    Expr channel = b.iota(perChannel, 1) +
                   static_cast<int64_t>(run) * perChannel.shape()[1];
    Expr scales =
        sums.largest
            ? sums.unit()
            : call.v.loadScales(
                  {{'b', place.sequence}, {'g', place.keyHead}, {'e', channel}},
                  (channel < call.recipe.width) & (place.keyCount > 0));
    outputs.push_back(select(spread(hasKeys),
                             sum * spread(factors) * spread(scales),
                             realLike(sum, 0)));
  }
  return outputs;
}

void emitResults(const Call &call, const Tiling &tiling, const Place &place,
                 const Parts &parts, const Sums &sums) {
  Builder &b = call.b;
  Rows rows = place.rows(tiling.perRow), wide = place.rows(tiling.output);
  Expr none = realLike(sums.base, -INFINITY), base = sums.base,
       total = b.reduce(Combiner::Add, sums.total, 1);
  Expr hasKeys = rows.exist & notEqual(total, 0), kept = realLike(total, 1);
  if (call.sinks) {
    Expr sink = call.sinks.load(rows.point, rows.exist);
    sink = select(equal(place.part, 0),
                  sink * realLike(sink, std::numbers::log2e), none);
    base = max(base, sink);
    kept = weigh(sums.base, base);
    total = multiplyAdd(total, kept, weigh(sink, base));
  }
  Outputs outputs{
      call,
      wide.point,
      wide.areStored,
      32 / elementBits(tiling.sharedValue),
      scaleOutputs(call, tiling, place, sums, kept / total, hasKeys),
      [&](const Layout &layout) { return place.rows(layout).point; }};
  auto findLse = [&] {
    return select(rows.exist, logOfTotal(base, total), none);
  };
  b.when(
      equal(parts.count, 1),
      [&] {
        outputs.finish();
        storeLse(call, rows.point, rows.areStored, findLse());
      },
      [&] {
        rows.point[kPartLabel] = outputs.point[kPartLabel] = place.part;
        outputs.store(parts.output, outputs.runs);
        storeFloats(parts.lse, rows.point, rows.areStored, findLse());
      });
}

/// A block takes one query, and a thread all parts of one of its channels.
void launchMerge(const Call &call, const Parts &parts, const Twine &name) {
  Builder &b = call.b;
  StringRef labels = StringRef(call.output.term.labels).drop_back();
  Expr blocks = b.i64(1);
  for (char label : labels)
    blocks = blocks * call.size(label);
  auto threads = static_cast<int64_t>(
      llvm::PowerOf2Ceil(std::max(call.recipe.width, kWarpSize)));
  Layout all = Layout::blocked({kMostParts, threads}, 1, threads / kWarpSize);
  Layout perPart = Layout::blocked({kMostParts, 1}, 1, threads / kWarpSize);
  Layout perChannel = all.resized(0, 1);
  b.launch(name, threads / kWarpSize, blocks, [&] {
    Point point;
    Expr rest = b.blockId();
    for (char label : llvm::reverse(labels)) {
      point[label] = rest % max(call.size(label), 1);
      rest = rest / max(call.size(label), 1);
    }
    Expr isPart = (point[kPartLabel] = b.iota(perPart, 0)) < parts.count;
    Expr logs = parts.lse.load(point, isPart);
    logs = select(isPart, logs, realLike(logs, -INFINITY));
    Expr base = b.reduce(Combiner::Max, logs, 0), weights = weigh(logs, base);
    Expr total = b.reduce(Combiner::Add, weights, 0);
    storeLse(call, point, b.broadcast(b.i1(true), total.layout()),
             logOfTotal(base, total));

    Expr inverse = select(equal(total, 0), total, realLike(total, 1) / total);
    weights = b.broadcast(
        b.convert(weights * b.broadcast(inverse, perPart), all.resized(1, 1)),
        all);
    point[kPartLabel] = b.iota(all, 0);
    point['e'] = b.iota(all, 1);
    Expr outputs =
        parts.output.load(point, (point[kPartLabel] < parts.count) &
                                     (point['e'] < call.recipe.width));
    Outputs{call,
            point,
            b.broadcast(b.i1(true), perChannel),
            1,
            {b.reduce(Combiner::Add, outputs * weights, 0)},
            [&](const Layout &) { return point; }}
        .finish();
  });
}

} // namespace lowp::attention
