//===- Operand.cpp - A tensor as batches of rows along k ------------------===//

#include "Operand.h"

using namespace mlir;

namespace lowp::matmul {

Axes::Axes(Builder &b, const Buffer &buffer, ArrayRef<int64_t> axes)
    : axes(axes), total(b.i64(1)) {
  for (int64_t axis : axes) {
    sizes.push_back(max(buffer.sizes[axis], 1).i32());
    total = total * buffer.sizes[axis];
    if (axes.size() > 1)
      total = min(total, int64_t{1} << 31);
  }
}

void Axes::delinearize(Expr index, Exprs &coords) const {
  for (size_t i = axes.size(); i-- > 0;) {
    coords[axes[i]] = i == 0 ? index : index % sizes[i];
    if (i != 0)
      index = index / sizes[i];
  }
}

Expr Axes::linearize(Coords coords) const {
  Expr index = total.getBuilder().i32(0);
  for (auto [axis, size] : llvm::zip_equal(axes, sizes))
    index = index * size + coords[axis];
  return index;
}

Expr stepped(Expr pointer, Expr start, Expr count, Expr stride) {
  Builder &b = pointer.getBuilder();
  return b.advance(b.advance(pointer, start),
                   count.unsignedTo(b.getI64Type()) * stride);
}

Operand::Operand(Builder &b, Buffer buffer, ArrayRef<int64_t> batchAxes,
                 ArrayRef<int64_t> rowAxes, int64_t kAxis)
    : b(b), buffer(std::move(buffer)), batches(b, this->buffer, batchAxes),
      rows(b, this->buffer, rowAxes), kAxis(kAxis) {
  // This leaves room to round up to a whole tile in an i32.
  constexpr int64_t kMaxSide = (int64_t{1} << 31) - (1 << 16);
  require((batches.total <= kMaxSide) & (rows.total <= kMaxSide) &
              (k() <= kMaxSide),
          "an operand of the einsum has more than {0} batches, rows or "
          "contracted elements; split it",
          {b.i64(kMaxSide)});
}

Exprs Operand::coordsOf(Expr batch, Expr row, Expr k) const {
  Exprs coords(buffer.rank());
  batches.delinearize(batch, coords);
  if (row)
    rows.delinearize(row, coords);
  coords[kAxis] = k;
  return coords;
}

/// The distance between rows: the stride of the innermost axis that has
/// several, since the strides of the others mean nothing.
static Expr rowStride(const Operand &operand) {
  Expr stride = operand.b.i64(0);
  for (int64_t axis : operand.rows.axes)
    stride = select(operand.buffer.sizes[axis] > 1,
                    operand.buffer.strides[axis], stride);
  return stride;
}

/// Whether 16-byte copies can read the operand as it lies.
static Expr isAligned(const Operand &operand, int64_t vector) {
  Builder &b = operand.b;
  const Buffer &buffer = operand.buffer;
  ArrayRef<int64_t> rows = operand.rows.axes;
  Expr multiples = operand.k(), empty = equal(operand.k(), 0);
  for (int64_t axis : llvm::concat<const int64_t>(operand.batches.axes, rows)) {
    multiples = multiples |
                select(buffer.sizes[axis] > 1, buffer.strides[axis], b.i64(0));
    empty = empty | equal(buffer.sizes[axis], 0);
  }
  Expr address = b(host::AddressOp::create(b, buffer.pointer));
  Expr fits = equal(buffer.strides[operand.kAxis], 1) &
              equal(multiples % vector, 0) &
              equal(address % (tile::kMaxVectorBits / 8), 0);
  // An outer axis must continue the spacing of the innermost one.
  for (size_t i = 1; i < rows.size(); ++i) {
    Expr spacing =
        rowStride(operand) * Axes(b, buffer, rows.drop_front(i)).total;
    fits = fits & (equal(buffer.sizes[rows[i - 1]], 1) |
                   equal(buffer.strides[rows[i - 1]], spacing));
  }
  return fits | empty;
}

/// A copy reads the operand once, whereas a general kernel would be slow at
/// every step of every tile, and would double the time to compile.
void Operand::align(FunctionLowering &lowering, StringRef what) {
  int64_t vector = tile::kMaxVectorBits / buffer.bits;
  auto describe = [](const Buffer &described) {
    Exprs values = described.strides;
    values.push_back(described.pointer);
    return values;
  };
  auto copyRows = [&] {
    host::NoteOp::create(b,
                         ("the einsum first copies its " + what +
                          ", which costs a launch; it reads them in place if K "
                          "({0}) is a multiple of " +
                          Twine(vector) +
                          " and is their contiguous axis, and rows are evenly "
                          "spaced and aligned to 16 bytes")
                             .str(),
                         ValueRange{Value(k())});
    Buffer copy = buffer;
    copy.sizes[kAxis] = ceilDiv(k(), vector) * vector;
    copy.strides[kAxis] = b.i64(1);
    Expr elements = copy.sizes[kAxis];
    for (const Axes *outer : {&rows, &batches})
      for (int64_t axis : llvm::reverse(outer->axes)) {
        copy.strides[axis] = elements;
        elements = elements * copy.sizes[axis];
      }
    copy.pointer = b(host::WorkspaceOp::create(b, elements * buffer.bits / 8));
    emitMap(b, lowering.kernelName(("align_" + what).str()), copy,
            [&](Coords coords, Expr mask) {
              return loadElements(b, buffer, coords,
                                  mask & (coords[kAxis] < k()));
            });
    return describe(copy);
  };
  Exprs chosen = b.choose(
      isAligned(*this, vector), [&] { return describe(buffer); }, copyRows);
  buffer.pointer = chosen.pop_back_val();
  buffer.strides = chosen;
  spacing = rowStride(*this);
}

Expr Operand::fetch(const Tiling &tiling, Expr batch, Expr first, int64_t count,
                    Expr step, const Layout &reader) const {
  // The lanes that read within one vector cannot conflict with each other.
  int64_t vector = tile::kMaxVectorBits / buffer.bits;
  tile::Coord shape = {tiling.warps.k, count, tiling.depth};
  Layout copy = copyLayout(shape, buffer.bits, tiling.warps.volume());
  tile::Bases inVector = tile::basesAlong(3, 2, 1, vector),
              readers = reader.lanes;
  llvm::erase_if(readers, [&](const tile::Coord &basis) {
    return llvm::is_contained(inVector, basis);
  });
  MemoryLayout memory = MemoryLayout::conflictFree(shape, buffer.bits, inVector,
                                                   copy.lanes, readers);

  auto column = [&](Type type) {
    return b.iota(copy, 0).to(type) * tiling.depth + b.iota(copy, 2).to(type);
  };
  Expr row = b.iota(copy, 1);
  Expr inside = row < rows.total.i32() - first;
  int64_t knownK = k().constant().value_or(0);
  if (knownK == 0 || knownK % tiling.size.k != 0)
    inside =
        inside & (column(b.getI32Type()) < k().i32() - step * tiling.size.k);

  Expr start =
      offsetOf(b, buffer, coordsOf(batch, Expr(), Expr())) + first * spacing;
  Expr base = stepped(buffer.pointer, tile::bytesOf(start, buffer.bits), step,
                      b.i64(tiling.size.k * buffer.bits / 8));
  return b.fetch(base, row * spacing + column(b.getI64Type()), inside,
                 buffer.storageType(), memory);
}

} // namespace lowp::matmul
