//===- Epilogue.cpp - From a tile's sums to memory ------------------------===//

#include "Results.h"

#include "../Common/Floats.h"
#include "../Quantize/Rules.h"
#include "../Quantize/Variants.h"
#include "lowp/Dialect/Plan/IR/PairFormat.h"

#include <map>

using namespace mlir;

namespace lowp::matmul {

using tile::Combiner;

/// How many sums a thread loads or finishes at once.
static constexpr int64_t kSumsAtOnce = 32;

/// Halves a tile along `axis` while that takes registers from each thread.
static int64_t sizeAtOnce(Layout part, unsigned axis, int64_t least) {
  int64_t size = part.shape()[axis];
  while (size % (2 * least) == 0 && part.numRegisters() > kSumsAtOnce &&
         part.resized(axis, size / 2).threads() == part.threads()) {
    size /= 2;
    part = part.resized(axis, size);
  }
  return size;
}

int64_t rowsAtOnce(const Layout &sums) { return sizeAtOnce(sums, 2, 1); }

int64_t neighboursAlong(const Layout &layout, unsigned axis) {
  int64_t run = 1;
  for (const tile::Coord &basis : ArrayRef(layout.registers).take_front(2)) {
    if (basis[axis] != run)
      break;
    run *= 2;
  }
  return run;
}

/// Sees [1, n, m] as [n / block, block, m].
static Layout splitColumns(Layout layout, int64_t block) {
  for (tile::Coord &basis :
       llvm::concat<tile::Coord>(layout.registers, layout.lanes, layout.warps))
    basis = {basis[1] / block, basis[1] % block, basis[2]};
  return layout;
}

namespace {

/// Some elements of the result, as tiles of one layout.
struct Elements {
  Expr inside() const { return rowInside & columnInside; }

  Exprs coords;
  Expr rowInside, columnInside;
};

class EpilogueWriter {
public:
  EpilogueWriter(plan::MatmulOp op, FunctionLowering &lowering,
                 const Results &results, plan::ScheduleAttr schedule)
      : op(op), lowering(lowering), b(lowering.run()), results(results),
        schedule(schedule) {}

  void finish(ArrayRef<Expr> sums, const TilePlace &whole) {
    const Layout &layout = sums.front().layout();
    int64_t rows = rowsAtOnce(layout);
    int64_t columns =
        sizeAtOnce(layout.resized(2, rows), 1, plan::widestFusedBlock(op));
    for (int64_t m = 0; m < layout.shape()[2]; m += rows)
      for (int64_t n = 0; n < layout.shape()[1]; n += columns) {
        place = whole;
        place.m = whole.m + m;
        place.n = whole.n + n;
        finishPiece(llvm::map_to_vector(sums, [&](Expr all) {
          return b.slice(b.slice(all, 2, m, rows), 1, n, columns);
        }));
      }
  }

private:
  void finishPiece(Exprs arguments) {
    const Layout &layout = arguments.front().layout();
    Elements at = locate(b.iota(layout, 1));
    for (auto [input, map] :
         llvm::zip_equal(op.getEpilogueInputs(), op.getEpilogueMapsArray()))
      arguments.push_back(loadInput(lowering.buffer(input), map, at));
    Expr values =
        b.broadcast(emitBody(b, op.getEpilogue(), arguments).front(), layout);
    if (results.storesY)
      store(results.y, values, at);
    for (QuantizeOp quantize : results.quantizes)
      store(lowering.buffer(quantize),
            quantize.getRule() ? quantizeByRule(quantize, values, at)
                               : quantizeAsGiven(quantize, values, at),
            at);
    for (plan::AmaxOp amax : results.amaxes)
      raise(amax, magnitudes(values, at));
  }

  /// The elements in these columns of the piece. Rows are the last axis.
  Elements locate(Expr columns) const {
    auto [m, rowInside] = place.resultRows().at(b.iota(columns.layout(), 2));
    Expr n = place.n + columns;
    Exprs coords(results.y.rank());
    results.batches.delinearize(place.batch, coords);
    results.ms.delinearize(m, coords);
    results.ns.delinearize(n, coords);
    return {coords, rowInside, n < results.ns.total.i32()};
  }

  /// The mask of an access that depends on some of the result's axes. Elements
  /// that differ only in the others then share one.
  Expr maskOver(const Elements &at, function_ref<bool(int64_t)> follows) const {
    Expr mask = b.broadcast(b.i1(true), at.rowInside.layout());
    if (llvm::any_of(results.ms.axes, follows))
      mask = mask & at.rowInside;
    return llvm::any_of(results.ns.axes, follows) ? mask & at.columnInside
                                                  : mask;
  }

  /// A host value that all pieces share. `kind` tells those of a buffer apart.
  Expr once(const Buffer &buffer, int64_t kind, function_ref<Expr()> make) {
    Expr &value =
        hostValues[{Value(buffer.pointer).getAsOpaquePointer(), kind}];
    if (!value)
      value = b.onHost(make);
    return value;
  }

  Expr hasVectors(const Buffer &buffer, unsigned axis, int64_t run) {
    return b.onHost([&] { return quantize::holdsRuns(buffer, axis, run); });
  }

  /// Where `hasVectors` holds, offsets along its axis are constants.
  Buffer withUnitStride(Buffer buffer, unsigned axis) const {
    buffer.strides[axis] = b.i64(1);
    return buffer;
  }

  //===--------------------------------------------------------------------===//
  // Loads and stores
  //===--------------------------------------------------------------------===//

  Expr loadInput(const Buffer &input, AffineMap map, const Elements &at) {
    Exprs coords = llvm::map_to_vector(map.getResults(), [&](AffineExpr expr) {
      auto dim = dyn_cast<AffineDimExpr>(expr);
      return dim ? at.coords[dim.getPosition()] : Expr();
    });
    Expr mask =
        maskOver(at, [&](int64_t axis) { return map.isFunctionOfDim(axis); });
    auto scalars = [&] { return Exprs{loadValues(b, input, coords, mask)}; };
    int64_t run = neighboursAlong(mask.layout(), 1);
    if (run == 1 || results.ns.axes.empty() ||
        !map.isProjectedPermutation(true) ||
        (input.bits != 16 && input.bits != 32))
      return scalars().front();
    std::optional<unsigned> axis =
        map.getResultPosition(b.getAffineDimExpr(results.ns.axes.back()));
    if (!axis)
      return scalars().front();
    auto vectors = [&] {
      return Exprs{b.load(input.pointer,
                          offsetOf(b, withUnitStride(input, *axis), coords),
                          mask, input.storageType(), run)};
    };
    return b.choose(hasVectors(input, *axis, run), vectors, scalars).front();
  }

  void store(const Buffer &target, Expr values, const Elements &at) {
    const Layout &layout = values.layout();
    auto direct = [&](int64_t run) {
      Buffer to =
          run == 1 ? target : withUnitStride(target, results.ns.axes.back());
      b.store(values, to.pointer,
              b.broadcast(offsetOf(b, to, at.coords), layout), at.inside(),
              run);
    };
    if (results.ns.axes.empty())
      return direct(1);
    if (canSend(values))
      return b.when(
          once(target, kFitsMap, [&] { return linesOf(target).fitsMap(); }),
          [&] { send(target, values); }, [&] { direct(1); });
    int64_t run = neighboursAlong(layout, 1);
    b.when(
        run == 1 ? b.i1(false)
                 : hasVectors(target, results.ns.axes.back(), run),
        [&] { direct(run); }, [&] { direct(1); });
  }

  Operand linesOf(const Buffer &target) const {
    return {b, target, results.batches.axes, results.ms.axes, results.ns.axes};
  }

  /// A bulk store stops only at the tensor's ends, and not at a group's. Four
  /// lanes of 32-bit sums fill a sector without one.
  bool canSend(Expr values) {
    int64_t bits = tile::elementBits(values.type());
    return schedule.hasProducers() && !op.getGroups() && bits <= 16 &&
           results.batches.axes.size() <=
               plan::PairFormat::kMaxMappedBatchAxes &&
           MemoryLayout::fitsBoxes(values.layout().transposed().shape(), bits);
  }

  void send(const Buffer &target, Expr values) {
    tile::Coord shape = values.layout().shape();
    int64_t columns =
        std::min(shape[1], plan::kStoredBoxBytes * 8 / target.bits / shape[2]);
    Expr map = once(target, kMap, [&] {
      return linesOf(target).map(columns, shape[2], once(target, kFitsMap, {}));
    });
    for (int64_t n = 0; n < shape[1]; n += columns)
      tile::StoreBoxOp::create(
          b, b.transpose(b.slice(values, 1, n, columns)), map,
          results.batches.boxCoords(place.n + n, place.m, place.batch));
  }

  //===--------------------------------------------------------------------===//
  // Fused ops
  //===--------------------------------------------------------------------===//

  /// As i32, which orders them as floats with NaN above all. Outside, 0.
  Expr magnitudes(Expr values, const Elements &at) {
    return select(at.inside(), magnitudeBits(values.f32()), b.i32(0));
  }

  Expr quantizeByRule(QuantizeOp quantize, Expr values, const Elements &at) {
    ArrayRef<int64_t> block = quantize.getType().getBlock();
    int64_t length = llvm::product_of(block);
    Layout blocks = splitColumns(values.layout(), length);
    Expr most =
        b.reduce(Combiner::Max,
                 b.reduceInWarps(Combiner::Max,
                                 b.reshape(magnitudes(values, at), blocks), 1),
                 1);
    quantize::Scaling scaling =
        quantize::applyRule(quantize, Expr(), asF32(most), Expr());
    Elements firsts = locate(b.iota(most.layout(), 0) * length);
    storeElements(b, lowering.buffers(quantize)[1],
                  blockCoords(firsts.coords, block), firsts.inside(),
                  quantize::storedScale(quantize.getType(), scaling));
    return b.reshape(quantize::computeCodes(quantize, b.reshape(values, blocks),
                                            scaling, /*random=*/Expr(),
                                            quantize::ScalesAre::Shared),
                     values.layout());
  }

  Expr quantizeAsGiven(QuantizeOp quantize, Expr values, const Elements &at) {
    auto load = [&](const Buffer &part, ArrayRef<int64_t> block) {
      Exprs coords = blockCoords(at.coords, block);
      return loadValues(b, part, coords, maskOver(at, [&](int64_t axis) {
                          return static_cast<bool>(coords[axis]);
                        }));
    };
    return quantize::computeCodes(
        quantize, values,
        {loadBlockNumbers(quantize.getType(), lowering.buffers(quantize),
                          load)},
        /*random=*/Expr(), quantize::ScalesAre::Shared);
  }

  void raise(plan::AmaxOp amax, Expr most) {
    auto isKept = [&](int64_t axis) {
      return llvm::is_contained(amax.getKept(), axis);
    };
    if (llvm::none_of(results.ns.axes, isKept))
      most = b.reduceInWarps(Combiner::Max, most, 1);
    if (llvm::none_of(results.ms.axes, isKept))
      most = b.reduceInWarps(Combiner::Max, most, 2);
    Elements at = locate(b.iota(most.layout(), 1));
    Buffer target = lowering.buffer(amax);
    Exprs coords = llvm::map_to_vector(
        amax.getKept(), [&](int64_t axis) { return at.coords[axis]; });
    b.atomic(Combiner::Max, most, target.pointer,
             b.broadcast(offsetOf(b, target, coords), most.layout()), most > 0);
  }

  enum : uint8_t { kFitsMap, kMap };

  plan::MatmulOp op;
  FunctionLowering &lowering;
  Builder &b;
  const Results &results;
  plan::ScheduleAttr schedule;
  /// Of the piece in hand.
  TilePlace place;
  std::map<std::pair<void *, int64_t>, Expr> hostValues;
};

} // namespace

void emitEpilogue(plan::MatmulOp op, FunctionLowering &lowering,
                  const Results &results, plan::ScheduleAttr schedule,
                  ArrayRef<Expr> sums, const TilePlace &place) {
  EpilogueWriter(op, lowering, results, schedule).finish(sums, place);
}

} // namespace lowp::matmul
