//===- BlockScales.cpp - Scales on their way to the tensor cores ----------===//

#include "BlockScales.h"
#include "../Common/Buffer.h"
#include "../Common/Diagnostics.h"

using namespace mlir;

namespace lowp::matmul {

using tile::kChunkBytes;
using tile::kChunkRows;
using tile::kChunkScales;

BlockScales::BlockScales(FunctionLowering &lowering,
                         const plan::ScaledFormat &format,
                         const plan::WeightSource &source,
                         const Weights &operand, StringRef what)
    : b(lowering.run()), operand(operand), block(format.block),
      isGathered(format.gathersScales(source)),
      takesSigns(format.mayBeNegative(source)),
      count(ceilDiv(operand.codes.k(), block)),
      scales(lowering.buffers(source.value)[1]) {
  if (plan::preparesScales(source))
    prepare(lowering, source);
  else if (!isGathered && !scales.chunks)
    align(lowering, what);
}

void BlockScales::prepare(FunctionLowering &lowering,
                          const plan::WeightSource &source) {
  std::string tag =
      describeWeight(source.value, source.batch, source.n, source.k) +
      ", scales in chunks v1";
  auto claim = [&](Builder &at, const Buffers &parts) {
    Expr columns = ceilDiv(Axes(at, parts[0], source.k).total, block);
    return Buffer::inChunks(
        scales.element, parts[0].sizes, source.batch, source.n, columns,
        [&](Expr bytes) {
          return at(host::PreparedOp::create(at, Value(bytes), tag));
        });
  };
  auto claimSign = [&](Builder &at) {
    return takesSigns ? at(host::PreparedOp::create(
                            at, Value(at.i64(4)), "whether any has a sign v1"))
                      : Expr();
  };
  Builder &early = lowering.prepare();
  Buffers parts = lowering.prepareBuffers(source.value);
  WeightsInPlace given(early, source, operand.getFormat(), parts);
  Buffer target = claim(early, parts);
  Expr sign = claimSign(early);
  if (sign)
    host::MemsetOp::create(early, sign, early.i64(4), /*value=*/0);
  Exprs sizes = {given.codes.batches.total,
                 ceilDiv(given.codes.rows.total, kChunkRows), target.chunks,
                 early.i64(kChunkBytes)};
  emitMap(
      early, lowering.kernelName("pack_scales"),
      Buffer::dense(target.pointer, target.element, 8, sizes),
      [&](Coords at, Expr mask) {
        Expr row =
            at[1] * kChunkRows + at[3] / 16 + at[3] % 16 / kChunkScales * 32;
        Expr k = (at[2] * kChunkScales + at[3] % kChunkScales) * block;
        Expr scale = given
                         .gatherParameters(at[0], row, k,
                                           mask & (k < given.codes.k().i32()))
                         .scale;
        if (sign)
          early.atomic(tile::Combiner::Max,
                       early.broadcast(early.i32(1), mask.layout()), sign,
                       early.broadcast(early.i64(0), mask.layout()),
                       scale.bitcast(early.getI8Type()) < 0);
        return scale;
      },
      MapRuns::Rarely);
  claim(lowering.unprepare(), lowering.unprepareBuffers(source.value));
  claimSign(lowering.unprepare());
  scales = claim(b, lowering.buffers(source.value));
  foundSign = claimSign(b);
}

Expr BlockScales::mayBeNegative() const {
  return foundSign ? notEqual(b.loadScalar(foundSign, b.i32(0)), 0)
                   : b.i1(takesSigns);
}

void BlockScales::align(FunctionLowering &lowering, StringRef what) {
  Expr multiples = count | b(host::AddressOp::create(b, scales.pointer));
  Expr isEmpty = equal(count, 0);
  for (auto [size, stride] :
       llvm::zip(ArrayRef(scales.sizes).drop_back(), scales.strides)) {
    multiples = multiples | select(size > 1, stride, b.i64(0));
    isEmpty = isEmpty | equal(size, 0);
  }
  auto copy = [&] {
    noteSlowPath(
        b,
        "the einsum first copies the scales of its " + what +
            ", which costs a launch; it reads them in place if each row has a "
            "multiple of 4 ({0}), contiguous and aligned to 4 bytes",
        count);
    Exprs sizes = scales.sizes;
    sizes.back() = ceilDiv(count, kChunkScales) * kChunkScales;
    Buffer padded = lowering.allocate(scales.element, 8, sizes);
    emitMap(
        b, lowering.kernelName("align_scales"), padded,
        [&](Coords at, Expr mask) {
          return loadElements(b, scales, at, mask & (at.back() < count));
        },
        MapRuns::Rarely);
    return padded;
  };
  scales = chooseMemory(
      scales,
      isEmpty | (equal(multiples & (kChunkScales - 1), 0) &
                 equal(scales.strides.back(), 1)),
      [&] { return scales; }, copy);
}

Expr BlockScales::offsetOfRow(const Rows &rows, Expr row) const {
  return offsetOf(b, scales, operand.codes.coordsOf(rows.batch, row, Expr()));
}

/// A thread of the two staging warps takes words of few rows. Its lanes follow
/// the chunk, so that no two write to one bank.
static Layout wordLayout(ArrayRef<int64_t> shape) {
  Layout layout{tile::basesAlong(3, 2, 1, shape[2]),
                {{0, 32, 0}, {0, 64, 0}, {0, 1, 0}, {0, 2, 0}, {0, 4, 0}},
                {{0, 8, 0}},
                {1, 1, 1}};
  layout.registers.push_back({0, 16, 0});
  return layout.resized(1, shape[1]);
}

std::function<Expr(Expr)> BlockScales::fetcher(const Tiling &tiling,
                                               const Rows &rows,
                                               bool startsChunk) const {
  int64_t perStep = tiling.depth / block, stepBytes = perStep * kChunkRows;
  tile::Coord shape = {1, std::max(rows.count, kChunkRows), perStep};
  MemoryLayout memory = tile::scaleChunks(shape);
  auto type = tile::SharedType::get(shape, b.getI8Type(), memory);
  bool hasWholeSteps = count.constant().value_or(1) % perStep == 0;

  if (scales.chunks && startsChunk && rows.count == shape[1] && hasWholeSteps) {
    // Past the last row any scales will do, since the codes are zeros.
    Exprs starts;
    for (int64_t row = 0; row < rows.count; row += kChunkRows)
      starts.push_back(offsetOfRow(
          rows, min(rows.first + row, (rows.end - 1) & -kChunkRows)));
    return [=, this](Expr step) {
      SmallVector<Value> pointers;
      for (Expr start : starts)
        pointers.push_back(
            stepped(scales.pointer, start, step, b.i64(stepBytes)));
      return b(tile::FetchRunsOp::create(b, type, pointers));
    };
  }

  Layout layout = wordLayout(shape);
  Expr within = b.iota(layout, 1), column = b.iota(layout, 2);
  auto [row, exists] = rows.at(within);
  if (rows.count < shape[1])
    exists = exists & (within < rows.count);
  if (isGathered)
    return [=, this](Expr step) {
      Expr k = column * block + step * tiling.depth;
      Expr wanted = exists & (k < operand.codes.k().i32());
      return b.stage(operand.gatherParameters(rows.batch, row, k, wanted).scale,
                     memory);
    };
  int64_t pitch = scales.chunks ? kChunkRows : 1;
  Expr offsets =
      b.broadcast(offsetOfRow(rows, row), layout) + column.i64() * pitch;
  return [=, this](Expr step) {
    Expr mask = hasWholeSteps
                    ? exists
                    : exists & (column < count.i32() - step * perStep);
    // Were the step added to the base, ptxas would multiply by each row's
    // stride again in every trip.
    Expr ahead = step.unsignedTo(b.getI64Type()) * (perStep * pitch);
    return b(tile::FetchOp::create(b, type, scales.pointer, offsets + ahead,
                                   mask, kChunkScales));
  };
}

} // namespace lowp::matmul
