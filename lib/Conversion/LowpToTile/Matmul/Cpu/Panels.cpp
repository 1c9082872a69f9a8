//===- Panels.cpp - Packs, unpacks and decodes a CPU's weights ------------===//

#include "Panels.h"

#include "../../Common/Blocks.h"
#include "../../Common/Floats.h"
#include "lowp/Dialect/Tile/IR/Vectors.h"

#include <bit>
#include <cmath>

using namespace mlir;

namespace lowp::matmul {

static constexpr int64_t kLaneBits = 32;

Panels::Panels(Builder &b, const plan::WeightSource &source,
               const Buffers &parts, function_ref<Expr(Expr)> claim)
    : codes(b, parts.front(), source.batch, source.n, source.k),
      format(plan::WeightFormat::ofOperand(source.value.getType(), source.n,
                                           source.k,
                                           *lookupTarget(b.cpu->name))),
      width(2 * b.cpu->lanes), period(format.group ? format.group : kCpuStep),
      run(format.code.isInteger() || bits() == 4 ? kLaneBits / bits() : 1),
      b(b), parts(parts), type(dyn_cast<QTensorType>(source.value.getType())),
      count(ceilDiv(codes.rows.total, width)),
      paddedK(ceilDiv(codes.k(), kCpuUnit) * kCpuUnit),
      groups(ceilDiv(max(codes.k(), 1), kCpuStep) * (kCpuStep / period)) {
  Expr columns = codes.batches.total * count * width;
  require(columns <= b.i64(int64_t{1} << 52) / max(paddedK, 1),
          "the weights of the einsum are too large to pack; split them");
  planes.push_back(claim(columns * (paddedK * bits() / 8)));
  for (size_t part = 1; part < parts.size(); ++part) {
    bool isGlobal = format.global && part + 1 == parts.size();
    planes.push_back(claim(columns * (isGlobal ? b.i64(1) : groups) *
                           (parts[part].bits / 8)));
  }
}

int64_t Panels::bits() const {
  return static_cast<int64_t>(
      llvm::PowerOf2Ceil(format.code.getIntOrFloatBitWidth()));
}

Expr Panels::codeOffset(Expr panel, Expr column, Expr k) const {
  return panel * (paddedK * width) + (k / run).i64() * (width * run) +
         (column * run + k % run).i64();
}

Expr Panels::numberOffset(Expr panel, Expr column, Expr k) const {
  return (panel * groups + (k / period).i64()) * width + column.i64();
}

Expr Panels::flipped(Expr values) const {
  return format.isSigned() ? values ^ (1 << (bits() - 1)) : values;
}

//===----------------------------------------------------------------------===//
// Packing
//===----------------------------------------------------------------------===//

void Panels::packStep(Expr batch, Expr firstN, Expr firstK) const {
  Expr panel = panelOf(batch, firstN), depth = codes.k().i32();
  Expr columns = codes.rows.total.i32();
  // Loads follow the lanes, so those take the axis that is likely contiguous.
  Layout layout = Layout::inOrder({width, kCpuStep});
  if (!codes.rows.axes.empty() &&
      codes.rows.axes.back() > codes.columns.axes.back()) {
    layout.lanes[0] = {1, 0};
    llvm::erase(layout.registers, layout.lanes[0]);
  }
  Expr column = b.iota(layout, 0), k = firstK + b.iota(layout, 1);
  Expr values =
      loadElements(b, codes.buffer, codes.coordsOf(batch, firstN + column, k),
                   (firstN + column < columns) & (k < depth));
  if (codes.buffer.bits == 6)
    values = values.unsignedTo(b.getI8Type());
  b.store(flipped(values), planes[0], codeOffset(panel, column, k),
          k < paddedK.i32(), run);
  if (!type)
    return;

  layout = Layout::inOrder({kCpuStep / period, width});
  column = b.iota(layout, 1);
  k = firstK + b.iota(layout, 0) * period;
  Exprs coords = codes.coordsOf(batch, firstN + column, k);
  Exprs blocks = blockCoords(coords, type.getBlock());
  // An empty axis has one scale if its block is all of it.
  Expr exists = firstN + column < columns,
       inside = exists & (k < max(depth, 1));
  for (int64_t axis : codes.columns.axes)
    inside = inside & (parts[1].sizes[axis] > 0);
  for (size_t part = 1; part < parts.size() - (format.global ? 1 : 0); ++part)
    b.store(loadElements(b, parts[part], blocks, inside), planes[part],
            numberOffset(panel, column, k), Expr());
  if (!format.global)
    return;
  Exprs own = llvm::map_to_vector(type.getGlobalAxes(),
                                  [&](int64_t axis) { return coords[axis]; });
  b.store(loadElements(b, parts.back(), own, exists), globalsOf(panel), column,
          Expr());
}

void Panels::pack(const std::string &name) const {
  b.launch(name, /*warps=*/1, codes.batches.total * count, [&] {
    Expr across = max(count, 1).i32();
    Expr batch = b.blockId() / across, n = b.blockId() % across * width;
    b.stride(b.i32(0), (groups * period).i32(), b.i32(kCpuStep),
             [&](Expr k) { packStep(batch, n, k); });
  });
}

void Panels::unpack(const std::string &name) const {
  for (size_t part = 0; part < parts.size(); ++part) {
    bool isGlobal = format.global && part + 1 == parts.size();
    auto restore = [&](Coords own, Expr mask) {
      // A block's numbers are those of its first element.
      Exprs coords(codes.buffer.rank(), b.i32(0));
      for (auto [axis, coord] : llvm::enumerate(own))
        if (isGlobal)
          coords[type.getGlobalAxes()[axis]] = coord;
        else
          coords[axis] =
              part == 0 ? coord : coord * cappedBlock(type.getBlock()[axis]);
      Expr n = codes.rows.linearize(coords),
           k = codes.columns.linearize(coords);
      Expr panel = panelOf(codes.batches.linearize(coords), n);
      Expr offset = part == 0  ? codeOffset(panel, n % width, k)
                    : isGlobal ? panel * width + n % width
                               : numberOffset(panel, n % width, k);
      Expr values = b.load(planes[part], b.broadcast(offset, mask.layout()),
                           mask & (codes.batches.total * count > 0),
                           parts[part].bits == 6 ? b.getI8Type()
                                                 : parts[part].storageType());
      return part == 0 ? flipped(values) : values;
    };
    emitMap(b, name, parts[part], restore, MapRuns::Rarely);
  }
}

//===----------------------------------------------------------------------===//
// Reading
//===----------------------------------------------------------------------===//

Expr Panels::globalsOf(Expr panel) const {
  return b.advance(planes.back(), panel * (width * 4));
}

Panels::Numbers Panels::loadNumbers(Expr panel, Expr k, int64_t ahead) const {
  Type f32 = b.getF32Type();
  auto load = [&](size_t part) {
    const Buffer &given = parts[part];
    Expr first =
        b.advance(planes[part],
                  tile::bytesOf(numberOffset(panel, b.i32(0), k), given.bits));
    int64_t bytes = width * given.bits / 8;
    tile::prefetch(b.advance(first, b.i64(ahead * kCpuStep / period * bytes)),
                   bytes);
    Expr stored = tile::loadLanes(first, given.storageType(), width);
    if (given.element.isInteger())
      return resizeInteger(stored.to(computeType(given.element)), given.element,
                           kLaneBits)
          .f32();
    return convertValues(stored, given.element, f32);
  };
  Numbers numbers{b.integer(VectorType::get(width, f32),
                            format.isSigned() ? 1 << (bits() - 1) : 0)};
  if (format.scale)
    numbers.scale = load(1);
  if (format.offset)
    numbers.offset = load(2);
  else if (isa_and_present<FloatType>(format.zero))
    numbers.floatZero = load(2);
  else if (format.zero)
    numbers.pivot = format.isSigned() ? numbers.pivot + load(2) : load(2);
  return numbers;
}

Exprs Panels::loadCodes(Expr panel, Expr k, int64_t depth,
                        int64_t ahead) const {
  int64_t bytesPerK = width * bits() / 8;
  Expr first = b.advance(b.advance(planes[0], panel * (paddedK * bytesPerK)),
                         k.i64() * bytesPerK);
  tile::prefetch(b.advance(first, b.i64(ahead * kCpuStep * bytesPerK)),
                 depth * bytesPerK);
  Type element = run > 1       ? b.getI32Type()
                 : bits() == 8 ? b.getI8Type()
                               : format.code;
  Exprs stored;
  for (int64_t at = 0; at < depth; at += run)
    stored.push_back(tile::loadLanes(b.advance(first, b.i64(at * bytesPerK)),
                                     element, width));
  return stored;
}

/// For each unsigned field of a word, `field * 2^exponent - pivot`, exactly.
/// One AND leaves a field alone in the fraction of a float whose exponent makes
/// it count in ones, so a value costs that and a subtraction.
static Exprs subtractFromFields(Expr word, int64_t bits, int exponent,
                                Expr pivot) {
  constexpr int kHalf = 16, kFractionBits = 23, kBias = 127;
  Exprs values;
  for (Expr half : {word, word >> kHalf}) {
    half = half | ~((1 << kHalf) - 1);
    for (int place = 0; place < kHalf; place += static_cast<int>(bits)) {
      int power = kFractionBits - place + exponent;
      int64_t mask = (kBias + power) << kFractionBits | ((1 << bits) - 1)
                                                            << place;
      values.push_back((half & mask).bitcast(pivot.element()) -
                       (pivot + realLike(pivot, std::ldexp(1, power))));
    }
  }
  return values;
}

/// For each E2M1, how many halves it is above -6.
static constexpr std::array<int64_t, 16> kHalves = {
    12, 13, 14, 15, 16, 18, 20, 24, 12, 11, 10, 9, 8, 6, 4, 0};

static Exprs lookUpFloats(Expr word) {
  Builder &b = word.getBuilder();
  Expr pivot = b.real(tile::withElement(word.type(), b.getF32Type()), 6);
  Exprs values(8);
  for (int odd : {0, 1}) {
    Expr indices =
        tile::reinterpret((word >> (4 * odd)) & 0x0F0F0F0F, b.getI8Type());
    Expr bytes =
        tile::reinterpret(tile::lookUpBytes(indices, kHalves), b.getI32Type());
    for (auto [pair, value] :
         llvm::enumerate(subtractFromFields(bytes, 8, -1, pivot)))
      values[2 * pair + odd] = value;
  }
  return values;
}

Exprs Panels::decode(Expr stored, const Numbers &numbers) const {
  if (format.code.isInteger()) {
    Exprs values = subtractFromFields(stored, bits(), 0, numbers.pivot);
    for (Expr &value : values)
      if (numbers.floatZero)
        value = value - numbers.floatZero;
      else if (numbers.offset)
        value = multiplyAdd(value, numbers.scale, numbers.offset);
    return values;
  }
  if (run > 1 && !b.cpu->instructions.lookUp.empty())
    return lookUpFloats(stored);
  return llvm::map_to_vector(llvm::seq(run), [&](int64_t index) {
    return convertValues(index == 0 ? stored : stored >> (index * bits()),
                         format.code, b.getF32Type());
  });
}

Exprs Panels::lookUpPairs(Expr stored, const Numbers &numbers) const {
  constexpr int64_t kCodes = 16, kEachByte = 0x01010101;
  // With no zero point the table repeats, so that the next code's bit is
  // ignored. With one, an index is 16 more than the value.
  auto table = llvm::map_to_vector(llvm::seq(2 * kCodes), [&](int64_t index) {
    int64_t code = index % kCodes;
    int64_t halves = format.zero                ? 2 * (index - kCodes)
                     : !format.code.isInteger() ? kHalves[code] - 12
                     : format.isSigned()        ? 2 * code - kCodes
                                                : 2 * code;
    return int64_t{std::bit_cast<int32_t>(static_cast<float>(halves) / 2) >>
                   16};
  });
  Exprs nibbles = {stored, stored >> 4};
  if (format.zero)
    for (Expr &indices : nibbles)
      indices = (indices & 0x0F0F0F0F) +
                (numbers.pivot.i32() * -1 + kCodes) * kEachByte;
  return llvm::map_to_vector(llvm::seq(4), [&](int pair) {
    return tile::lookUpHalves(nibbles[pair % 2] >> (pair / 2 * 8), table);
  });
}

} // namespace lowp::matmul
