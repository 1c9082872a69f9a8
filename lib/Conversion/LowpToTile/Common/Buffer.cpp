//===- Buffer.cpp - Addressing strided tensors ----------------------------===//

#include "Buffer.h"

#include "Floats.h"
#include "lowp/Dialect/Tile/IR/MmaTable.h"

using namespace mlir;
using namespace lowp::tile;

namespace lowp {

bool isKernelScalar(Type type) {
  if (auto integer = dyn_cast<IntegerType>(type))
    return llvm::is_contained({1U, 4U, 8U, 16U, 32U, 64U}, integer.getWidth());
  return isScaleType(type) || type.isF64() || isHeldAsBits(type);
}

Type computeType(Type scalar) {
  if (isa<FloatType>(scalar) && !isHeldAsBits(scalar))
    return scalar;
  return IntegerType::get(scalar.getContext(),
                          scalar.isIndex() ? 64
                                           : scalar.getIntOrFloatBitWidth());
}

Expr resizeInteger(Expr values, Type element, int64_t bits) {
  Type type = values.getBuilder().getIntegerType(bits);
  return element.isUnsignedInteger() || element.isInteger(1)
             ? values.unsignedTo(type)
             : values.to(type);
}

int64_t plainBits(Type element) {
  return element.isInteger(1) ? 8 : element.getIntOrFloatBitWidth();
}

Exprs staticSizesOf(Builder &b, Type type) {
  return llvm::map_to_vector(getTensorShape(type),
                             [&](int64_t size) { return b.i64(size); });
}

Buffer Buffer::dense(Expr pointer, Type element, int64_t bits,
                     ArrayRef<Expr> sizes) {
  Buffer buffer{pointer, element, bits, Exprs(sizes), Exprs(sizes.size())};
  Expr stride = pointer.getBuilder().i64(1);
  for (unsigned axis = buffer.rank(); axis-- > 0;) {
    buffer.sizes[axis] = sizes[axis].i64();
    buffer.strides[axis] = stride;
    stride = stride * sizes[axis];
    if (axis + 1 == buffer.rank())
      stride = ceilDiv(stride, buffer.packSize()) * buffer.packSize();
  }
  return buffer;
}

Buffer Buffer::inChunks(Type element, ArrayRef<Expr> sizes,
                        ArrayRef<int64_t> batch, ArrayRef<int64_t> rows,
                        Expr columns, function_ref<Expr(Expr)> allocate) {
  constexpr int64_t kMostRows = INT32_MAX;
  Builder &b = columns.getBuilder();
  Buffer buffer{{}, element, 8, Exprs(sizes), Exprs(sizes.size(), b.i64(1))};
  Expr count = b.i64(1);
  for (ArrayRef<int64_t> axes : {rows, batch}) {
    for (int64_t axis : llvm::reverse(axes)) {
      buffer.strides[axis] = count << 32;
      count = min(count * sizes[axis], kMostRows);
    }
    count = ceilDiv(count, kChunkRows) * kChunkRows;
  }
  require(count < kMostRows,
          "an operand's scales have 2^31 rows or more, once each "
          "batch is padded to 128; split it");
  buffer.chunks = ceilDiv(columns, kChunkScales);
  buffer.pointer = allocate(count * buffer.chunks * kChunkScales);
  return buffer;
}

Expr denseBytes(Builder &b, int64_t bits, ArrayRef<Expr> sizes) {
  Expr rows = b.i64(1), row = b.i64(1);
  for (Expr size : sizes)
    rows = rows * std::exchange(row, size.i64());
  int64_t pack = packSizeOf(bits);
  return rows * ceilDiv(row, pack) * (pack * bits / 8);
}

Buffer chooseMemory(Buffer buffer, Expr condition, function_ref<Buffer()> then,
                    function_ref<Buffer()> otherwise) {
  auto describe = [](const Buffer &chosen) {
    Exprs values = chosen.strides;
    values.push_back(chosen.pointer);
    return values;
  };
  buffer.strides = condition.getBuilder().choose(
      condition, [&] { return describe(then()); },
      [&] { return describe(otherwise()); });
  buffer.pointer = buffer.strides.pop_back_val();
  return buffer;
}

Type Buffer::storageType() const {
  return isa<FloatType>(element) ? computeType(element)
                                 : IntegerType::get(element.getContext(), bits);
}

Expr offsetOf(Builder &b, const Buffer &buffer, Coords coords) {
  // Scalars are summed apart, so that each thread adds them only once.
  Expr uniform = b.i64(0), varying;
  for (auto [coord, size, stride] :
       llvm::zip_equal(coords, buffer.sizes, buffer.strides)) {
    if (!coord)
      continue;
    Expr term = b(coord).i64() * (size.constant() == 1 ? b.i64(0) : stride);
    Expr &sum = isa<TensorType>(term.type()) ? varying : uniform;
    sum = sum ? sum + term : term;
  }
  Expr offset = varying ? varying + uniform : uniform;
  if (!buffer.chunks)
    return offset;
  Expr row = (offset >> 32).i32(), column = offset.i32();
  Expr within = b.locate(scaleChunks({1, kChunkRows, kChunkScales}),
                         {b.i32(0), row % kChunkRows, column % kChunkScales});
  auto widen = [&](Expr index) { return index.unsignedTo(b.getI64Type()); };
  return (widen(row / kChunkRows) * buffer.chunks +
          widen(column / kChunkScales)) *
             kChunkBytes +
         widen(within);
}

static Expr offsetTile(Builder &b, const Buffer &buffer, Coords coords,
                       Expr like) {
  Expr offsets = offsetOf(b, buffer, coords);
  return isa<TensorType>(offsets.type()) ? offsets
                                         : b.broadcast(offsets, like.layout());
}

static Expr computeElements(Builder &b, const Buffer &buffer, Coords coords,
                            Expr mask) {
  Expr like = mask;
  for (Expr coord : coords)
    if (coord && isa<TensorType>(coord.type()))
      like = coord;
  Layout layout = like.layout();
  mask = b.broadcast(mask ? mask : b.i1(true), layout);
  Exprs tiles = llvm::map_to_vector(coords, [&](Expr coord) {
    return b.broadcast(coord ? coord.i32() : b.i32(0), layout);
  });
  Expr values = b.broadcast(buffer.compute(tiles, mask), layout);
  if (isa<IntegerType>(buffer.element))
    values = resizeInteger(values, buffer.element, buffer.bits);
  return select(mask, values, b.integer(values.element(), 0));
}

Expr loadElements(Builder &b, const Buffer &buffer, Coords coords, Expr mask) {
  if (buffer.compute)
    return computeElements(b, buffer, coords, mask);
  return b.load(buffer.pointer, offsetTile(b, buffer, coords, mask), mask,
                buffer.storageType());
}

Expr loadValues(Builder &b, const Buffer &buffer, Coords coords, Expr mask) {
  Expr stored = loadElements(b, buffer, coords, mask);
  return buffer.element.isInteger(1) ? notEqual(stored, 0)
                                     : stored.to(computeType(buffer.element));
}

void storeElements(Builder &b, const Buffer &buffer, Coords coords, Expr mask,
                   Expr values) {
  if (isa<IntegerType>(buffer.element))
    values = resizeInteger(values, buffer.element, buffer.bits);
  assert(values.element() == buffer.storageType() &&
         "convert the values first");
  Expr like = isa<TensorType>(values.type()) ? values : mask;
  b.store(values, buffer.pointer, offsetTile(b, buffer, coords, like), mask);
}

} // namespace lowp
