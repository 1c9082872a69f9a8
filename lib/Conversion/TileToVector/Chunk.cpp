//===- Chunk.cpp - The part of a tile that one vector holds ---------------===//

#include "Chunk.h"

#include <numeric>

using namespace mlir;

namespace lowp::tile {

Chunk Chunk::first(Builder &b, unsigned rank, Bases lanes) {
  return {Exprs(rank, b.i32(0)), Coord(rank, kAnyAlignment), std::move(lanes)};
}

Chunk Chunk::at(int64_t lane) const {
  Chunk one{origin, alignment};
  for (unsigned axis = 0; axis < origin.size(); ++axis)
    one =
        one.moved(axis, sumOfSteps(steps(along(origin.size(), axis, 1)), lane));
  return one;
}

Chunk Chunk::at(Expr lane) const {
  Chunk one{origin, Coord(origin.size(), 1)};
  for (unsigned axis = 0; axis < origin.size(); ++axis)
    one.origin[axis] =
        origin[axis] + xorOfBits(lane, steps(along(origin.size(), axis, 1)));
  return one;
}

Chunk Chunk::moved(unsigned axis, int64_t distance) const {
  Chunk result = *this;
  if (distance != 0)
    result.origin[axis] = origin[axis] + distance;
  result.alignment[axis] = std::min(alignment[axis], alignmentOf(distance));
  return result;
}

Chunk Chunk::without(unsigned axis) const {
  Chunk result = *this;
  if (origin[axis].constant() != 0)
    result.origin[axis] = origin[axis].getBuilder().i32(0);
  result.alignment[axis] = kAnyAlignment;
  for (Coord &basis : result.lanes)
    basis[axis] = 0;
  return result;
}

Coord Chunk::steps(ArrayRef<int64_t> strides) const {
  Coord result;
  for (const Coord &basis : lanes)
    result.push_back(std::inner_product(basis.begin(), basis.end(),
                                        strides.begin(), int64_t{0}));
  return result;
}

int64_t sumOfSteps(ArrayRef<int64_t> steps, int64_t lane) {
  int64_t sum = 0;
  for (auto [bit, step] : llvm::enumerate(steps))
    sum += (lane >> bit & 1) * step;
  return sum;
}

Bases lanesFrom(ArrayRef<int64_t> shape, unsigned axis, int64_t width) {
  Bases lanes;
  for (++axis; axis-- > 0;) {
    llvm::append_range(
        lanes, basesAlong(shape.size(), axis, 1, alignmentOf(shape[axis])));
    if (!llvm::isPowerOf2_64(shape[axis]))
      break;
  }
  lanes.resize(std::min<size_t>(lanes.size(), llvm::Log2_64(width)));
  return lanes;
}

Digits digitsOf(ArrayRef<int64_t> shape, ArrayRef<Coord> taken) {
  Digits digits;
  for (unsigned axis = 0; axis < shape.size(); ++axis) {
    int64_t end = shape[axis];
    for (int64_t bit = alignmentOf(end) / 2; end > 1; bit /= 2) {
      if (bit != 0 &&
          !llvm::is_contained(taken, along(shape.size(), axis, bit)))
        continue;
      if (int64_t stride = std::max<int64_t>(2 * bit, 1); end > stride)
        digits.push_back({axis, stride, end / stride});
      end = bit;
    }
  }
  return digits;
}

int64_t countOf(ArrayRef<Digit> digits) {
  return llvm::product_of(
      llvm::map_range(digits, [](Digit digit) { return digit.count; }),
      int64_t{1});
}

Chunk advanced(Chunk chunk, ArrayRef<Digit> digits, Expr index) {
  for (const Digit &digit : llvm::reverse(digits)) {
    Expr own = &digit == digits.begin() ? index : index % digit.count;
    chunk.origin[digit.axis] = own * digit.stride + chunk.origin[digit.axis];
    chunk.alignment[digit.axis] =
        std::min(chunk.alignment[digit.axis], digit.stride);
    index = index / digit.count;
  }
  return chunk;
}

//===----------------------------------------------------------------------===//
// TileBuffer
//===----------------------------------------------------------------------===//

Type TileBuffer::storedType() const {
  return elementBits(element) < 8 ? IntegerType::get(element.getContext(), 8)
                                  : element;
}

Expr TileBuffer::addressOf(const Chunk &chunk) const {
  Builder &b = pointer.getBuilder();
  Expr offset = b.i64(0);
  for (auto [coord, stride] : llvm::zip_equal(chunk.origin, strides))
    if (stride != 0)
      offset = coord.unsignedTo(b.getI64Type()) * stride + offset;
  return b.advance(pointer, bytesOf(offset, elementBits(storedType())));
}

Expr TileBuffer::read(const Chunk &chunk) const {
  Builder &b = pointer.getBuilder();
  Coord steps = chunk.steps(strides);
  Expr first = addressOf(chunk);
  auto load = [&](int64_t offset, int64_t lanes) {
    return loadLanes(
        b.advance(first, b.i64(offset * elementBits(storedType()) / 8)),
        storedType(), lanes);
  };
  if (isZero(steps))
    return load(0, 0).to(element);
  // The first lanes, as many as lie close together, take one load.
  int64_t count = chunk.width(), low = 0, span = 0;
  SmallVector<int64_t> places;
  for (;; count /= 2) {
    places = llvm::map_to_vector(llvm::seq(count), [&](int64_t lane) {
      return sumOfSteps(steps, lane);
    });
    low = *llvm::min_element(places);
    span = *llvm::max_element(places) - low + 1;
    if (span <= 2 * count)
      break;
  }
  for (int64_t &place : places)
    place -= low;
  Exprs pieces;
  for (int64_t lane = 0; lane < chunk.width(); lane += count) {
    int64_t start = sumOfSteps(steps, lane) + low;
    pieces.push_back(
        count == 1 ? load(start, 0)
                   : shuffle(load(start, llvm::PowerOf2Ceil(span)), places));
  }
  return joinLanes(pieces).to(element);
}

void TileBuffer::write(const Chunk &chunk, Expr values) const {
  Builder &b = pointer.getBuilder();
  Coord steps = chunk.steps(strides);
  values = values.unsignedTo(storedType());
  int64_t count = 1;
  while (count < chunk.width() && steps[llvm::Log2_64(count)] == count)
    count *= 2;
  Expr first = addressOf(chunk);
  for (int64_t lane = 0; lane < chunk.width(); lane += count)
    storeLanes(count == 1
                   ? takeLane(values, lane)
                   : takeLanes(splat(values, chunk.width()), lane, count),
               b.advance(first, b.i64(sumOfSteps(steps, lane) *
                                      elementBits(storedType()) / 8)));
}

} // namespace lowp::tile
