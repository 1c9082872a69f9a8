//===- Activations.cpp - x as a CPU's matmul reads it ---------------------===//

#include "Activations.h"

#include "../../Common/Blocks.h"
#include "../../Common/Floats.h"

using namespace mlir;

namespace lowp::matmul {

using plan::CpuDot;

Activations::Activations(plan::MatmulOp op, FunctionLowering &lowering,
                         const Buffers &parts, const Panels &weights,
                         const Groups *groups, Expr rows)
    : codes(lowering.run(), parts.front(), op.getXBatch(), op.getXM(),
            op.getXK()),
      period(weights.period), b(lowering.run()), parts(parts),
      type(dyn_cast<QTensorType>(op.getX().getType())),
      meetsNibbles(weights.format.code.getIntOrFloatBitWidth() == 4),
      rows(rows), steps(ceilDiv(codes.k(), kCpuStep)) {
  CpuDot dot = *plan::getCpuDot(op);
  if (int64_t own =
          plan::WeightFormat::ofOperand(op.getX().getType(), op.getXM(),
                                        op.getXK(), lowering.target())
              .group)
    period = std::min(period, own);
  // So many products of a nibble and a byte just fit their 16-bit sums.
  if (dot == CpuDot::BytePairs)
    period = std::min(period, kCpuUnit);

  Expr lines = codes.batches.total * rows;
  require(lines <= b.i64(int64_t{1} << 44) / max(steps, 1),
          "the activations of the einsum are too large; split them");
  auto allocate = [&](Plane plane) {
    Expr count = lines * steps * (plane.isPerGroup ? kCpuStep / period : 1);
    plane.pointer = b(host::WorkspaceOp::create(
        b, Value((count + kSpareRows) * plane.rowBytes())));
    return plane;
  };
  values = allocate({.bytes = dot == CpuDot::Floats   ? 4
                              : dot == CpuDot::Halves ? 2
                                                      : 1});
  if (dot != CpuDot::Floats)
    summaries = allocate({.isPerGroup = true});
  if (type && !type.getOffsetType())
    scales = allocate({.isPerGroup = true});

  // A block takes enough rows to be worth waking a thread for.
  constexpr int64_t kStepsPerBlock = 256;
  Expr height = ceilDiv(b.i64(kStepsPerBlock), max(steps, 1));
  b.launch(
      lowering.kernelName("activations"), /*warps=*/1, ceilDiv(lines, height),
      [&] {
        Expr first = b.blockId().i64() * height;
        b.stride(first, min(first + height, lines), b.i64(1), [&](Expr line) {
          Expr batch = (line / rows).i32();
          Expr row = (line % rows).i32();
          Expr source = groups ? groups->rowOfX(row) : row;
          b.stride(b.i32(0), codes.k().i32(), b.i32(kCpuStep),
                   [&](Expr k) { convertStep(batch, source, row, k); });
        });
      });
}

Expr Activations::locate(const Plane &plane, Expr batch, Expr row,
                         Expr k) const {
  int64_t length = plane.isPerGroup ? period : kCpuStep;
  Expr run = batch.i64() * (steps * (kCpuStep / length)) + (k / length).i64();
  Expr start = (run * rows + row.i64()) * plane.rowBytes();
  if (!plane.isPerGroup)
    start = start + (k % kCpuStep).i64() * plane.bytes;
  return b.advance(plane.pointer, start);
}

/// Stores a step's values in row-major order, or a number for each group.
void Activations::store(const Plane &plane, Expr given, Expr batch, Expr row,
                        Expr first) const {
  const Layout &layout = given.layout();
  Expr offsets = b.iota(layout, 0).i64();
  if (plane.isPerGroup)
    offsets = offsets * rows;
  for (unsigned axis = 1; axis < layout.rank() && !plane.isPerGroup; ++axis)
    offsets = offsets * layout.shape()[axis] + b.iota(layout, axis).i64();
  b.store(given, locate(plane, batch, row, first), offsets, Expr());
}

void Activations::storeValues(Expr given, Expr batch, Expr row,
                              Expr first) const {
  if (meetsNibbles && values.bytes < 4)
    given = b.transpose(b.reshape(
        given,
        Layout::inOrder({kCpuStep / 8, 4 / values.bytes, 2 * values.bytes})));
  store(values, given, batch, row, first);
}

void Activations::storeBytes(Expr given, Expr batch, Expr row,
                             Expr first) const {
  given = resizeInteger(given, codes.buffer.element, 8);
  store(summaries, b.reduce(tile::Combiner::Add, given.i32(), 1).f32(), batch,
        row, first);
  storeValues(given, batch, row, first);
}

void Activations::convertStep(Expr batch, Expr source, Expr row,
                              Expr first) const {
  Type f32 = b.getF32Type();
  Layout layout = Layout::inOrder({kCpuStep / period, period});
  auto at = [&](const Layout &own) {
    return b.iota(own, 0) * period + b.iota(own, 1) + first;
  };
  Expr inside = at(layout) < codes.k().i32();
  Expr stored = loadValues(b, codes.buffer,
                           codes.coordsOf(batch, source, at(layout)), inside);
  BlockNumbers numbers;
  if (type) {
    Expr k = at(layout.resized(1, 1));
    Exprs coords = codes.coordsOf(batch, source, k);
    numbers = loadBlockNumbers(
        type, parts, [&](const Buffer &part, ArrayRef<int64_t> block) {
          return loadValues(b, part, blockCoords(coords, block),
                            k < codes.k().i32());
        });
  }
  if (scales)
    store(scales,
          numbers.global ? numbers.scale * numbers.global : numbers.scale,
          batch, row, first);
  if (values.bytes == 1)
    return storeBytes(stored, batch, row, first);

  Expr floats = convertValues(stored, codes.buffer.element, f32);
  if (numbers.shift) {
    Expr shift = b.broadcast(numbers.shift, layout);
    floats =
        scales ? floats - shift
               : multiplyAdd(floats, b.broadcast(numbers.scale, layout), shift);
    floats = select(inside, floats, b.real(f32, 0));
  }
  if (values.bytes == 4)
    return storeValues(floats, batch, row, first);
  // From 2^-100, all products and sums are multiples of a normal number.
  constexpr int64_t kLeastSafeBits = (127 - 100) << 23;
  Expr size = floats.bitcast(b.getI32Type()) & INT32_MAX;
  Expr isTiny =
      ((size > 0) & (size < kLeastSafeBits)).unsignedTo(size.element());
  store(summaries, b.reduce(tile::Combiner::Max, isTiny, 1).f32(), batch, row,
        first);
  storeValues(stored, batch, row, first);
}

} // namespace lowp::matmul
