//===- Layout.cpp - Where a tile's elements live --------------------------===//

#include "lowp/Dialect/Tile/IR/Layout.h"

#include "mlir/Support/LLVM.h"
#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/bit.h"
#include "llvm/Support/MathExtras.h"

using namespace mlir;

namespace lowp::tile {

/// No tile is longer than this on an axis, which keeps all arithmetic in range.
static constexpr int64_t kMaxAxisSize = int64_t{1} << 20;
static constexpr size_t kMaxOffsetBits = 24;

Coord along(unsigned rank, unsigned axis, int64_t value) {
  Coord coord(rank, 0);
  coord[axis] = value;
  return coord;
}

Bases basesAlong(unsigned rank, unsigned axis, int64_t from, int64_t to) {
  Bases bases;
  for (int64_t bit = from; bit < to; bit *= 2)
    bases.push_back(along(rank, axis, bit));
  return bases;
}

Coord combine(unsigned rank, ArrayRef<Coord> bases, uint64_t index) {
  Coord coord(rank, 0);
  for (auto [bit, basis] : llvm::enumerate(bases))
    if ((index >> bit) & 1)
      for (unsigned axis = 0; axis < rank; ++axis)
        coord[axis] ^= basis[axis];
  return coord;
}

Coord operator+(const Coord &lhs, ArrayRef<int64_t> rhs) {
  Coord sum = lhs;
  for (auto [to, from] : llvm::zip_equal(sum, rhs))
    to += from;
  return sum;
}

bool isZero(ArrayRef<int64_t> coord) {
  return llvm::all_of(coord, [](int64_t value) { return value == 0; });
}

/// The largest power of two that divides `size`.
static int64_t evenPart(int64_t size) { return size & -size; }

static void growExtent(Coord &extent, ArrayRef<Coord> bases) {
  for (const Coord &basis : bases)
    for (auto [size, value] : llvm::zip_equal(extent, basis))
      size = std::max(size, static_cast<int64_t>(llvm::NextPowerOf2(value)));
}

static bool inRange(ArrayRef<Coord> bases, unsigned rank) {
  return llvm::all_of(bases, [&](const Coord &basis) {
    return basis.size() == rank && llvm::all_of(basis, [](int64_t value) {
             return value >= 0 && value < kMaxAxisSize;
           });
  });
}

static int64_t log2Volume(ArrayRef<int64_t> extent) {
  int64_t bits = 0;
  for (int64_t size : extent)
    bits += llvm::Log2_64(size);
  return bits;
}

static llvm::hash_code hashBases(ArrayRef<Coord> bases) {
  llvm::hash_code code = llvm::hash_value(bases.size());
  for (const Coord &basis : bases)
    code = llvm::hash_combine(code, llvm::hash_combine_range(basis));
  return code;
}

//===----------------------------------------------------------------------===//
// Layout
//===----------------------------------------------------------------------===//

Layout Layout::blocked(ArrayRef<int64_t> shape, int64_t vector,
                       int64_t numWarps) {
  unsigned rank = shape.size();
  Layout layout;
  Bases order;
  for (unsigned axis = rank; axis-- > 0;)
    llvm::append_range(order, basesAlong(rank, axis, 1, evenPart(shape[axis])));
  for (int64_t size : shape)
    layout.repeats.push_back(size / evenPart(size));

  ArrayRef<Coord> rest = order;
  auto take = [&](Bases &into, size_t count) {
    llvm::append_range(into, rest.take_front(count));
    rest = rest.drop_front(std::min(count, rest.size()));
  };
  take(layout.registers, llvm::Log2_64(vector));
  take(layout.lanes, kLaneBits);
  take(layout.warps, llvm::Log2_64(numWarps));
  take(layout.registers, rest.size());
  layout.lanes.resize(kLaneBits, Coord(rank, 0));
  layout.warps.resize(llvm::Log2_64(numWarps), Coord(rank, 0));
  return layout;
}

Layout Layout::inOrder(ArrayRef<int64_t> shape, int64_t numWarps) {
  unsigned rank = shape.size();
  Layout layout{{},
                Bases(kLaneBits, Coord(rank, 0)),
                basesAlong(rank, 0, 1, std::min(numWarps, evenPart(shape[0]))),
                Coord(rank, 1)};
  for (unsigned axis = rank; axis-- > 0;)
    layout = layout.resized(axis, shape[axis]);
  return layout;
}

Coord Layout::extent() const {
  Coord extent(rank(), 1);
  for (const Bases *bases : {&registers, &lanes, &warps})
    growExtent(extent, *bases);
  return extent;
}

Coord Layout::shape() const {
  Coord shape = extent();
  for (auto [size, count] : llvm::zip_equal(shape, repeats))
    size *= count;
  return shape;
}

int64_t Layout::numRegisters() const {
  return llvm::product_of(repeats) << registers.size();
}

Coord Layout::coordOf(int64_t reg) const {
  Coord coord = combine(rank(), registers, reg);
  int64_t repeat = reg >> registers.size();
  if (repeat == 0)
    return coord;
  Coord sizes = extent();
  for (unsigned axis = rank(); axis-- > 0; repeat /= repeats[axis])
    coord[axis] += repeat % repeats[axis] * sizes[axis];
  return coord;
}

std::optional<int64_t> Layout::registerOf(ArrayRef<int64_t> coord) const {
  Coord sizes = extent(), rest(coord);
  int64_t reg = 0;
  for (unsigned axis = 0; axis < rank(); ++axis) {
    if (coord[axis] / sizes[axis] >= repeats[axis])
      return std::nullopt;
    reg = reg * repeats[axis] + coord[axis] / sizes[axis];
    rest[axis] %= sizes[axis];
  }
  reg <<= registers.size();
  for (auto [bit, basis] : llvm::enumerate(registers))
    for (unsigned axis = 0; axis < rank(); ++axis)
      if (rest[axis] & basis[axis]) {
        rest[axis] ^= basis[axis];
        reg |= int64_t{1} << bit;
      }
  return isZero(rest) ? std::optional(reg) : std::nullopt;
}

Bases Layout::threads() const {
  Bases bases = lanes;
  llvm::append_range(bases, warps);
  return bases;
}

Layout Layout::resized(unsigned axis, int64_t size) const {
  Layout result = *this;
  int64_t limit = evenPart(size);
  llvm::erase_if(result.registers,
                 [&](const Coord &basis) { return basis[axis] >= limit; });
  for (Bases *bases : {&result.lanes, &result.warps})
    for (Coord &basis : *bases)
      if (basis[axis] >= limit)
        basis[axis] = 0;
  llvm::append_range(result.registers,
                     basesAlong(rank(), axis, extent()[axis], limit));
  result.repeats[axis] = size / limit;
  return result;
}

Layout Layout::perWarp(unsigned axis) const {
  Layout result = resized(axis, 1);
  int64_t next = 1;
  for (auto [to, from] : llvm::zip_equal(result.warps, warps))
    if (from[axis] != 0)
      to[axis] = std::exchange(next, 2 * next);
  return result;
}

Layout Layout::perThread(unsigned axis) const {
  Layout result = resized(axis, 1);
  int64_t next = 1;
  for (auto [to, from] : llvm::zip_equal(
           llvm::concat<Coord>(result.lanes, result.warps), threads()))
    if (from[axis] != 0)
      to[axis] = std::exchange(next, 2 * next);
  return result;
}

Layout Layout::transposed() const {
  Layout result = *this;
  for (Coord &coord :
       llvm::concat<Coord>(result.registers, result.lanes, result.warps))
    std::swap(coord[rank() - 2], coord.back());
  std::swap(result.repeats[rank() - 2], result.repeats.back());
  return result;
}

std::optional<std::string> Layout::defect() const {
  if (lanes.size() != kLaneBits)
    return "a warp has 32 lanes, so 'lanes' needs 5 bases";
  if (warps.size() > llvm::Log2_64(kMaxWarps))
    return "a block has at most 32 warps, so 'warps' takes at most 5 bases";
  Bases all = threads();
  llvm::append_range(all, registers);
  if (!inRange(all, rank()))
    return "each basis needs one coordinate below 2^20 for each repeat count";
  if (registers.size() > llvm::Log2_64(kMaxRegisters))
    return "a thread holds at most 4096 elements of a tile";
  int64_t held = int64_t{1} << registers.size();
  for (int64_t count : repeats) {
    if (count < 1 || count > kMaxRegisters / held)
      return "repeat counts must be positive and give a thread at most 4096 "
             "elements";
    held *= count;
  }
  if (llvm::any_of(registers, isZero))
    return "a register basis cannot be zero";

  llvm::erase_if(all, isZero);
  for (const Coord &basis : all) {
    int bits = 0;
    for (int64_t value : basis)
      bits += llvm::popcount(static_cast<uint64_t>(value));
    if (bits != 1 || llvm::count(all, basis) != 1)
      return "each basis must be zero or a single bit that no other basis has";
  }
  if (log2Volume(extent()) != static_cast<int64_t>(all.size()))
    return "the bases skip a bit, so some elements are held by no thread";
  return std::nullopt;
}

llvm::hash_code hash_value(const Layout &layout) {
  return llvm::hash_combine(hashBases(layout.registers),
                            hashBases(layout.threads()),
                            llvm::hash_combine_range(layout.repeats));
}

//===----------------------------------------------------------------------===//
// MemoryLayout
//===----------------------------------------------------------------------===//

/// Finds the bits of the offset whose bases XOR to `coord`, by Gaussian
/// elimination over GF(2). `coord` lies inside `extent`.
static std::optional<int64_t> solve(ArrayRef<Coord> bases,
                                    ArrayRef<int64_t> extent,
                                    ArrayRef<int64_t> coord) {
  struct Row {
    uint64_t value, source;
  };
  SmallVector<Row, kMaxOffsetBits> pivots;
  auto reduced = [&](ArrayRef<int64_t> point, uint64_t source) {
    Row row{0, source};
    for (auto [size, value] : llvm::zip_equal(extent, point))
      row.value = row.value * size + value;
    for (const Row &pivot : pivots)
      if ((row.value ^ pivot.value) < row.value)
        row = {row.value ^ pivot.value, row.source ^ pivot.source};
    return row;
  };
  for (auto [bit, basis] : llvm::enumerate(bases)) {
    Row row = reduced(basis, uint64_t{1} << bit);
    if (row.value == 0)
      return std::nullopt;
    pivots.push_back(row);
  }
  Row row = reduced(coord, 0);
  return row.value == 0 ? std::optional<int64_t>(row.source) : std::nullopt;
}

/// Lays the repeats of `offsets` out one after another, last axis fastest.
static MemoryLayout withDenseRepeats(Bases offsets, ArrayRef<int64_t> shape) {
  MemoryLayout layout{std::move(offsets), Coord(shape.size(), 0)};
  Coord extent = layout.extent();
  int64_t stride = int64_t{1} << layout.offsets.size();
  for (unsigned axis = shape.size(); axis-- > 0;) {
    layout.strides[axis] = stride;
    stride *= shape[axis] / extent[axis];
  }
  return layout;
}

MemoryLayout MemoryLayout::rowMajor(ArrayRef<int64_t> shape) {
  unsigned rank = shape.size();
  return withDenseRepeats(basesAlong(rank, rank - 1, 1, evenPart(shape.back())),
                          shape);
}

static constexpr int64_t kWidestBoxBits = 1024, kSwizzledRows = 8;

bool MemoryLayout::fitsBoxes(ArrayRef<int64_t> shape, int64_t elementBits) {
  constexpr int64_t kTallestBox = 256;
  if (shape.size() != 3 || shape[0] != 1 || !llvm::isPowerOf2_64(elementBits))
    return false;
  int64_t bits = shape[2] * elementBits;
  return shape[1] % kSwizzledRows == 0 && shape[1] <= kTallestBox &&
         (bits % kWidestBoxBits == 0 || bits == kWidestBoxBits / 2 ||
          bits == kWidestBoxBits / 4);
}

MemoryLayout MemoryLayout::boxes(ArrayRef<int64_t> shape, int64_t elementBits) {
  int64_t line = kWidestBoxBits / elementBits, width = std::min(shape[2], line);
  Bases offsets = basesAlong(3, 2, 1, width);
  // The number of a line of 128 bytes flips that of a piece within its row.
  for (int64_t row = 1; row < kSwizzledRows; row *= 2)
    offsets.push_back(
        {0, row, row * width / line * (kMaxVectorBits / elementBits)});
  return {offsets, {0, kSwizzledRows * width, shape[1] * width}};
}

MemoryLayout MemoryLayout::conflictFree(ArrayRef<int64_t> shape,
                                        int64_t elementBits,
                                        ArrayRef<Coord> vector,
                                        ArrayRef<Coord> writeLanes,
                                        ArrayRef<Coord> readLanes) {
  constexpr int64_t kBankBits = 32, kWavefrontBits = 1024;
  unsigned rank = shape.size();
  int64_t accessBits = elementBits << vector.size();
  size_t together =
      llvm::Log2_64(kWavefrontBits / std::max(accessBits, kBankBits));
  ArrayRef<Coord> writers = writeLanes.take_front(together);
  ArrayRef<Coord> readers = readLanes.take_front(together);

  Bases offsets(vector), writeOnly, readOnly, both, neither;
  for (unsigned axis = rank; axis-- > 0;)
    for (Coord &bit : basesAlong(rank, axis, 1, evenPart(shape[axis]))) {
      if (llvm::is_contained(vector, bit))
        continue;
      bool writes = llvm::is_contained(writers, bit);
      bool reads = llvm::is_contained(readers, bit);
      Bases &kind =
          writes ? (reads ? both : writeOnly) : (reads ? readOnly : neither);
      kind.push_back(std::move(bit));
    }

  // Bits inside a bank never conflict, so spend those that no lane varies.
  for (; accessBits < kBankBits && !neither.empty(); accessBits *= 2) {
    offsets.push_back(neither.front());
    neither.erase(neither.begin());
  }
  // The writer's lanes pick the bank. A bit that only the reader varies picks a
  // row of banks and also flips one of the writer's, so that it moves too.
  llvm::append_range(offsets, both);
  llvm::append_range(offsets, writeOnly);
  size_t paired = std::min(writeOnly.size(), readOnly.size());
  llvm::append_range(offsets, llvm::drop_begin(readOnly, paired));
  for (size_t i = 0; i < paired; ++i)
    offsets.push_back(readOnly[i] + writeOnly[i]);
  llvm::append_range(offsets, neither);
  return withDenseRepeats(std::move(offsets), shape);
}

Coord MemoryLayout::extent() const {
  Coord extent(rank(), 1);
  growExtent(extent, offsets);
  return extent;
}

Offset MemoryLayout::offsetOf(ArrayRef<int64_t> coord) const {
  Coord sizes = extent(), inner(coord);
  Offset offset;
  for (unsigned axis = 0; axis < rank(); ++axis) {
    offset.strided += coord[axis] / sizes[axis] * strides[axis];
    inner[axis] %= sizes[axis];
  }
  offset.swizzled = solve(offsets, sizes, inner).value_or(0);
  return offset;
}

int64_t MemoryLayout::span(ArrayRef<int64_t> shape) const {
  int64_t span = int64_t{1} << offsets.size();
  for (auto [size, inner, stride] : llvm::zip_equal(shape, extent(), strides))
    span += (size - 1) / inner * stride;
  return span;
}

std::optional<std::string> MemoryLayout::defect() const {
  if (offsets.size() > kMaxOffsetBits || !inRange(offsets, rank()))
    return "'offsets' takes at most 24 bases, each with one coordinate below "
           "2^20 for each stride";
  if (llvm::any_of(strides, [](int64_t stride) {
        return stride < 0 || stride > INT32_MAX;
      }))
    return "strides must lie between 0 and 2^31";
  Coord sizes = extent();
  if (log2Volume(sizes) != static_cast<int64_t>(offsets.size()) ||
      !solve(offsets, sizes, Coord(rank(), 0)))
    return "the bases must give each element exactly one offset";
  return std::nullopt;
}

llvm::hash_code hash_value(const MemoryLayout &layout) {
  return llvm::hash_combine(hashBases(layout.offsets),
                            llvm::hash_combine_range(layout.strides));
}

} // namespace lowp::tile
