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

SmallVector<Value> Axes::boxCoords(Expr column, Expr row, Expr batch) const {
  SmallVector<Value> result = {column, row};
  if (axes.empty())
    return result;
  Exprs coords(*llvm::max_element(axes) + 1);
  delinearize(batch, coords);
  for (int64_t axis : llvm::reverse(axes))
    result.push_back(coords[axis]);
  return result;
}

Expr stepped(Expr pointer, Expr start, Expr count, Expr stride) {
  Builder &b = pointer.getBuilder();
  return b.advance(b.advance(pointer, start),
                   count.unsignedTo(b.getI64Type()) * stride);
}

Operand::Operand(Builder &b, Buffer buffer, ArrayRef<int64_t> batchAxes,
                 ArrayRef<int64_t> rowAxes, ArrayRef<int64_t> kAxes)
    : b(b), buffer(std::move(buffer)), batches(b, this->buffer, batchAxes),
      rows(b, this->buffer, rowAxes), columns(b, this->buffer, kAxes) {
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
  if (k)
    columns.delinearize(k, coords);
  return coords;
}

/// That is the stride of the innermost axis that has several, since the strides
/// of the others mean nothing.
Expr spacingAlong(const Buffer &buffer, ArrayRef<int64_t> axes) {
  Expr stride = buffer.pointer.getBuilder().i64(0);
  for (int64_t axis : axes)
    stride = select(buffer.sizes[axis] > 1, buffer.strides[axis], stride);
  return stride;
}

/// How a block copies a tile whose middle axis is contiguous.
static Layout transposedCopyLayout(ArrayRef<int64_t> shape, int64_t bits,
                                   int64_t warps) {
  return copyLayout({shape[0], shape[2], shape[1]}, bits, warps).transposed();
}

/// How the two warps of a producer copy into boxes. Few lanes share a row, so
/// that a thread has few rows, each of which takes it a pointer.
static Layout gatheringLayout(ArrayRef<int64_t> shape, int64_t bits) {
  int64_t vector = tile::kMaxVectorBits / bits;
  int64_t shared = std::min(shape[2], 4 * vector);
  tile::Bases order = tile::basesAlong(3, 2, vector, shared);
  tile::Bases rows = tile::basesAlong(3, 1, 1, shape[1]);
  // The swizzle puts the same half of rows 0 and 4 in different banks.
  if (shape[2] > shared)
    std::swap(rows[0], rows[2]);
  llvm::append_range(order, rows);
  llvm::append_range(order, tile::basesAlong(3, 2, shared, shape[2]));
  order.resize(std::max<size_t>(order.size(), tile::kLaneBits + 1), {0, 0, 0});
  ArrayRef<tile::Coord> rest = order;
  Layout layout{tile::basesAlong(3, 2, 1, vector),
                rest.take_front(tile::kLaneBits),
                {rest[tile::kLaneBits]},
                {1, 1, 1}};
  llvm::append_range(layout.registers, rest.drop_front(tile::kLaneBits + 1));
  return layout;
}

Expr Operand::map(int64_t width, int64_t height, Expr usable) const {
  constexpr int64_t kWidestBox = 128;
  int64_t unit = std::max<int64_t>(buffer.bits / 8, 1);
  int64_t bits = spreadBits ? 8 : buffer.bits;
  Expr vectors = ceilDiv(k(), vector()),
       span = vectors * (vector() * buffer.bits / 8);
  SmallVector<Value> sizes = {
      select(usable, vectors * (vector() * bits / 8 / unit), b.i64(0))};
  SmallVector<Value> strides = {b.i64(unit)};
  auto addAxis = [&](Expr size, Expr stride) {
    stride = select(size > 1, tile::bytesOf(stride, buffer.bits), span);
    sizes.push_back(size);
    strides.push_back(stride);
  };
  addAxis(rows.total, spacing ? spacing : spacingAlong(buffer, rows.axes));
  for (int64_t axis : llvm::reverse(batches.axes))
    addAxis(buffer.sizes[axis], buffer.strides[axis]);
  return b(host::TensorMapOp::create(
      b, tile::tensorMapType(b.getContext()), buffer.pointer, sizes, strides,
      unit, std::min(width * bits / 8, kWidestBox) / unit, height, spreadBits));
}

std::function<Expr(Expr)> Operand::boxFetcher(const Tiling &tiling,
                                              const Rows &wanted) const {
  tile::Coord shape = {1, wanted.count, tiling.depth};
  Type element = spreadBits ? b.getI8Type() : buffer.storageType();
  int64_t bits = tile::elementBits(element);
  auto type =
      tile::SharedType::get(shape, element, MemoryLayout::boxes(shape, bits));
  int64_t sharers = wanted.areShared ? tiling.cluster : 1;
  Expr described = b.onHost(
      [&] { return map(tiling.depth, wanted.count / sharers, b.i1(true)); });
  int64_t units = tiling.depth / (bits < 8 ? 8 / bits : 1);
  return [=, this](Expr step) {
    return b(tile::FetchBoxOp::create(
        b, type, described,
        batches.boxCoords(step * units, wanted.first, wanted.batch),
        /*multicast=*/sharers > 1, /*pieces=*/1, spreadBits));
  };
}

static MemoryLayout swizzleFor(const Layout &copy, const Layout &reader,
                               int64_t bits, bool transposed) {
  // The lanes that read within one vector cannot conflict with each other.
  tile::Bases inVector = tile::basesAlong(3, transposed ? 1 : 2, 1,
                                          tile::kMaxVectorBits / bits),
              readers = reader.lanes;
  llvm::erase_if(readers, [&](const tile::Coord &basis) {
    return llvm::is_contained(inVector, basis);
  });
  // In a transposing `ldmatrix`, the halves of a register are from two lines.
  if (transposed)
    readers.push_back(reader.registers.front());
  return MemoryLayout::conflictFree(copy.shape(), bits, inVector, copy.lanes,
                                    readers);
}

std::function<Expr(Expr)> Operand::fetcher(const Tiling &tiling,
                                           const Rows &wanted,
                                           const Layout &reader) const {
  bool byGroup = tiling.instruction.hasProducers();
  if (byGroup && !wanted.order)
    return boxFetcher(tiling, wanted);
  tile::Coord shape = {tiling.warps.k, wanted.count, tiling.depth};
  Layout copy = byGroup ? gatheringLayout(shape, buffer.bits)
                        : (transposed ? transposedCopyLayout : copyLayout)(
                              shape, buffer.bits, tiling.warps.volume());
  MemoryLayout memory = byGroup
                            ? MemoryLayout::boxes(shape, buffer.bits)
                            : swizzleFor(copy, reader, buffer.bits, transposed);
  // Gathered rows count from the operand's first, and are looked up only once.
  Expr gathered = wanted.order ? wanted.at(b.iota(copy, 1)).first : Expr();

  return [=, this, &tiling](Expr step) {
    auto column = [&](Type type) {
      return b.iota(copy, 0).to(type) * tiling.depth + b.iota(copy, 2).to(type);
    };
    Expr row = b.iota(copy, 1);
    Expr inside = row < wanted.end - wanted.first;
    int64_t knownK = k().constant().value_or(0);
    if (knownK == 0 || knownK % tiling.size.k != 0)
      inside =
          inside & (column(b.getI32Type()) < k().i32() - step * tiling.size.k);

    Expr rowStride = transposed ? b.i64(1) : spacing;
    Expr columnStride = transposed ? spacing : b.i64(1);
    Expr start = offsetOf(b, buffer, coordsOf(wanted.batch, Expr(), Expr()));
    if (gathered)
      row = gathered;
    else
      start = start + wanted.first * rowStride;
    Expr base = stepped(buffer.pointer, tile::bytesOf(start, buffer.bits), step,
                        columnStride * (tiling.size.k * buffer.bits / 8));
    return b.fetch(base,
                   row * rowStride + column(b.getI64Type()) * columnStride,
                   inside, buffer.storageType(), memory);
  };
}

} // namespace lowp::matmul
