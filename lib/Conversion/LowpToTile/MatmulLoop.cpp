//===- MatmulLoop.cpp - A matmul's loop along k ---------------------------===//
//
// The tensor cores multiply x by `code - pivot`, which is exact in 16 bits, and
// each group's scale multiplies the f32 sum that comes out. Scaling the weights
// instead would round them, could overflow f16, and at small M costs more.
//
//===----------------------------------------------------------------------===//

#include "Matmul.h"

using namespace mlir;

namespace lowp::matmul {

using plan::kRecordDepth;
using plan::kRecordRows;
using tile::elementBits;
using tile::SharedType;

namespace {

/// What the rows of weights have for one group, as [warps along k, n, 1].
struct RowParameters {
  Expr pivot, scale, residual;
};

/// One span of a warp's weights, from `k` within its part of a step.
struct Decoded {
  int64_t k;
  Expr w;
  RowParameters row;
};

class MainLoop {
public:
  MainLoop(const Call &call, plan::ScheduleAttr schedule,
           const TilePlace &place)
      : call(call), b(call.lowering.run()), packing(call.w.packing),
        format(packing.format), place(place), stages(schedule.getStages()),
        size(schedule.getTileSize()), warps(schedule.getWarpGrid()),
        depth(size.k / warps.k),
        span(std::min(depth, format.group ? format.group : plan::kMaxGroup)),
        inBranches(size.m > plan::kTallestUnbranched),
        run(inBranches ? std::min(depth, plan::kMaxGroup) : span) {
    // Two MMAs' width of x at a time keeps few partial sums live, and still
    // gives four independent chains of MMAs.
    int64_t narrowest = packing.instruction.n() * warps.m;
    chunk = size.m % (2 * narrowest) == 0 ? 2 * narrowest : narrowest;
    OperandLayouts unit(packing.instruction, warps);
    wLayout = unit.w.resized(2, depth).resized(1, size.n);
    xLayout = unit.x.resized(2, std::max(run, 2 * packing.instruction.k()))
                  .resized(1, chunk);
    sumLayout = unit.sums.resized(1, size.n).resized(2, chunk);
  }

  Expr emit(Expr begin, Expr end) {
    // With one group, its scale waits until the end, and so does the sum of x.
    bool scaleLast = format.scale && format.group == 0;
    RowParameters last = scaleLast ? loadParameters() : RowParameters();
    int64_t chunks = size.m / chunk;
    Exprs sums(last.residual ? 2 * chunks : chunks, zeros());
    sums = b.loop(
        begin, end, sums,
        [&](Expr step, Exprs carried) {
          emitStep(step, last, carried);
          return carried;
        },
        stages);
    if (scaleLast)
      for (int64_t i = 0; i < chunks; ++i) {
        sums[i] = sums[i] * b.broadcast(last.scale, sumLayout);
        if (last.residual)
          sums[i] = addScaled(sums[i], sums[chunks + i], last.residual);
      }
    return b.concat(ArrayRef(sums).take_front(chunks), 2);
  }

private:
  void emitStep(Expr step, const RowParameters &onlyGroup, Exprs &sums) {
    Expr xs = fetchX(step), ws = fetchCodes(step);
    Expr parameters = format.group ? fetchParameters(step) : Expr();
    Expr codes = b.read(ws, wLayout, {0, 0, 0});
    for (int64_t start = 0; start < depth; start += run) {
      SmallVector<Decoded> weights;
      for (int64_t k = start; k < start + run; k += span) {
        RowParameters row =
            parameters ? readParameters(parameters, k / span) : onlyGroup;
        Expr w = b.slice(codes, 2, k, span);
        weights.push_back(
            {k, format.scale ? b.decode(w, row.pivot, call.x.element) : w,
             row});
      }
      for (int64_t m = 0; m < size.m; m += chunk) {
        auto multiply = [&] { return multiplyChunk(weights, xs, m, sums); };
        // Skipping the chunks past M makes a ragged tile cost only its rows.
        // The branches also keep ptxas from starting so many MMAs that it
        // spills.
        sums = m == 0 || !inBranches
                   ? multiply()
                   : b.choose(rowsLeft() > m, multiply, [&] { return sums; });
        if (m == 0 && inBranches)
          tile::PinOp::create(b, sums.front());
      }
    }
  }

  /// Adds the product of a run of weights and the chunk of x from row `m`.
  Exprs multiplyChunk(ArrayRef<Decoded> weights, Expr xs, int64_t m,
                      Exprs sums) {
    int64_t first = llvm::alignDown(weights.front().k, xLayout.shape()[2]);
    Expr wide = b.read(xs, xLayout, {0, m, first});
    Expr &sum = sums[m / chunk];
    for (const auto &[k, w, row] : weights) {
      Expr x = b.slice(wide, 2, k - first, span);
      auto times = [&](Expr a, Expr acc) {
        return b.mma(packing.instruction.name, a, x, acc);
      };
      sum = format.group ? addScaled(sum, times(w, zeros()), row.scale)
                         : times(w, sum);
      if (!row.residual)
        continue;
      Expr ones = b.integer(w.type(), 1);
      if (format.group) {
        sum = addScaled(sum, times(ones, zeros()), row.residual);
      } else {
        Expr &sumOfX = sums[(size.m + m) / chunk];
        sumOfX = times(ones, sumOfX);
      }
    }
    return sums;
  }

  Expr rowsLeft() { return call.m - place.m; }

  Expr zeros() { return b.integer(tileType(sumLayout, b.getF32Type()), 0); }

  Expr addScaled(Expr total, Expr sum, Expr perRow) {
    return multiplyAdd(sum, b.broadcast(perRow, sumLayout), total);
  }

  /// `count` strides past `start`, in the form that is one multiply-add.
  Expr stepped(Expr pointer, Expr start, Expr count, Expr stride) {
    return b.advance(b.advance(pointer, start),
                     count.unsignedTo(b.getI64Type()) * stride);
  }

  Expr fetchX(Expr step) {
    int64_t width = call.x.bits, vector = tile::kMaxVectorBits / width;
    tile::Coord shape = {warps.k, size.m, depth};
    Layout copy = copyLayout(shape, width, warps.volume());
    // ldmatrix reads eight rows at once, which are the high three lane bits.
    MemoryLayout memory = MemoryLayout::conflictFree(
        shape, width, tile::basesAlong(3, 2, 1, vector), copy.lanes,
        ArrayRef(xLayout.lanes).drop_front(2));
    Expr row = b.iota(copy, 1);
    auto column = [&](Type type) {
      return b.iota(copy, 0).to(type) * depth + b.iota(copy, 2).to(type);
    };
    Expr inside = row < rowsLeft();
    if (!call.k.constant() || call.k.constant() != call.w.paddedK.constant())
      inside = inside & (column(b.getI32Type()) < call.k.i32() - step * size.k);

    Exprs coords(call.x.rank());
    plan::MatmulOp op = call.op;
    Axes(b, call.x, op.getXBatch()).delinearize(place.batch, coords);
    Expr start = offsetOf(b, call.x, coords) + place.m * call.rowStride;
    return b.fetch(stepped(call.x.pointer, start * (width / 8), step,
                           b.i64(size.k * width / 8)),
                   row * call.rowStride + column(b.getI64Type()), inside,
                   call.x.element, memory);
  }

  /// Fetches `rows` runs of `bytes`, each padded to a power of two.
  Expr fetchRuns(Expr base, int64_t rows, int64_t bytes,
                 function_ref<Expr(Expr)> startOfRow) {
    // Words, not bytes, only because the tile of offsets is then smaller.
    tile::Coord shape = {rows,
                         static_cast<int64_t>(llvm::PowerOf2Ceil(bytes)) / 4};
    Layout copy = copyLayout(shape, 32, warps.volume());
    Expr word = b.iota(copy, 1);
    return b.fetch(base, startOfRow(b.iota(copy, 0)) + word,
                   shape[1] * 4 == bytes ? Expr() : word < bytes / 4,
                   b.getI32Type(), MemoryLayout::rowMajor(shape));
  }

  /// Sees fetched runs as [warps along k, n, `perWarp`], where a run holds one
  /// extent of `memory` along k.
  Expr viewRuns(Expr runs, Type type, MemoryLayout memory, int64_t perWarp,
                int64_t start = 0) {
    ArrayRef<int64_t> words = cast<SharedType>(runs.type()).getShape();
    memory.strides[2] = words[1] * 32 / elementBits(type);
    memory.strides[0] = memory.strides[2] * words[0] / warps.k;
    return b.view(runs, b.i32(start),
                  SharedType::get({warps.k, size.n, perWarp}, type, memory));
  }

  Expr fetchCodes(Expr step) {
    const PackedWeights &w = call.w;
    Expr runs = fetchRuns(
        stepped(w.codes, w.codesAt(place.batch, place.n, b.i32(0)), step,
                w.codeRowBytes * (size.k / kRecordDepth)),
        size.k / kRecordDepth, size.n * kRecordDepth * format.codeBits() / 8,
        [&](Expr row) { return row * (w.codeRowBytes / 4); });
    MemoryLayout memory = packing.record;
    memory.strides[1] = kRecordRows * kRecordDepth;
    return viewRuns(runs, w.parts.front().storageType(), memory, depth);
  }

  /// One run for each span of each warp, even where two share a group.
  Expr fetchParameters(Expr step) {
    const PackedWeights &w = call.w;
    return fetchRuns(
        stepped(w.parameters, w.parametersAt(place.batch, place.n, b.i32(0)),
                step / std::max<int64_t>(format.group / size.k, 1),
                w.parameterRowBytes *
                    std::max<int64_t>(size.k / format.group, 1)),
        size.k / span, size.n * format.parameterBytes(), [&](Expr row) {
          return row / (format.group / span) * (w.parameterRowBytes / 4);
        });
  }

  RowParameters readParameters(Expr runs, int64_t index) {
    return deriveParameters([&](const Field &field) {
      Expr buffer = viewRuns(runs, field.type, packing.fieldLayout(field),
                             depth / span, field.start);
      return b.read(buffer, sumLayout.resized(2, 1), {0, 0, index});
    });
  }

  RowParameters loadParameters() {
    const PackedWeights &w = call.w;
    return deriveParameters([&](const Field &field) {
      Expr start = w.parametersAt(place.batch, place.n, b.i32(0)) + field.start;
      Expr row = b.iota(sumLayout.resized(2, 1), 1);
      // Masked when the sum is empty, so that it is 0 whatever the scale.
      return b.load(
          b.advance(w.parameters, start),
          b.locate(packing.fieldLayout(field), {b.i32(0), row, b.i32(0)}),
          call.k > 0, field.type, /*vector=*/kRecordRows / 8);
    });
  }

  RowParameters deriveParameters(function_ref<Expr(const Field &)> get) {
    RowParameters row;
    row.scale = get(packing.scale).f32();
    row.pivot = format.hasPivot() ? get(packing.pivot)
                                  : b.integer(b.getI8Type(), format.bias());
    if (!format.hasResidual())
      return row;
    Expr pivot = (row.pivot.unsignedTo(b.getI32Type()) - format.bias()).f32();
    Expr shift = get(packing.shift);
    if (format.offset)
      row.residual = multiplyAdd(pivot, row.scale, shift.f32());
    else if (format.zero.isUnsignedInteger())
      row.residual = (pivot - shift.unsignedTo(b.getF32Type())) * row.scale;
    else
      row.residual = (pivot - shift.f32()) * row.scale;
    return row;
  }

  const Call &call;
  Builder &b;
  const Packing &packing;
  const plan::WeightFormat &format;
  const TilePlace &place;
  int64_t stages;
  Mnk size, warps;
  /// Along k: what a warp takes of a step, and what one scale multiplies.
  int64_t depth, span;
  bool inBranches;
  /// How far along k a warp decodes before it multiplies.
  int64_t run;
  /// The rows of x that the block multiplies at once.
  int64_t chunk = 0;
  Layout wLayout, xLayout, sumLayout;
};

} // namespace

Expr emitMainLoop(const Call &call, plan::ScheduleAttr schedule,
                  const TilePlace &place, Expr begin, Expr end) {
  return MainLoop(call, schedule, place).emit(begin, end);
}

} // namespace lowp::matmul
