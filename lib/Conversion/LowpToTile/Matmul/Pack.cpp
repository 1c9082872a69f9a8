//===- Pack.cpp - The kernels that pack weights, and undo it --------------===//

#include "PackedWeights.h"

#include "../Common/Floats.h"
#include "lowp/Dialect/Tile/IR/FloatPacking.h"

#include <map>

using namespace mlir;

namespace lowp::matmul {

using plan::kRecordDepth;
using plan::kRecordRows;
using tile::FloatPacking;

/// The sets of `FloatPacking::kCodes` codes in a record.
static constexpr int64_t kSetsPerRecord =
    kRecordRows * kRecordDepth / FloatPacking::kCodes;
/// The codes that a thread packs, unless they are rearranged.
static constexpr int64_t kPackedRun = 8;

/// Takes the next digit, in base `radix`, off the low end of `index`.
static Expr takeDigit(Expr &index, Expr radix) {
  radix = max(radix, 1).i32();
  return std::exchange(index, index / radix) % radix;
}

static Expr isSpecial(Expr bits, Type type) {
  Expr value = widenFloat(bits, type, bits.getBuilder().getF32Type());
  constexpr int64_t kExponent = 0x7F800000;
  return equal(value.bitcast(bits.getBuilder().getI32Type()) & kExponent,
               kExponent);
}

void PackedWeights::spoilRow(Expr batch, Expr n, Expr mask) const {
  b.store(b.real(tileType(mask.layout(), b.getF32Type()), NAN), factorPlane,
          batch * paddedN + n, mask);
}

void PackedWeights::packRows(const std::string &name) const {
  constexpr int64_t kWarps = 4, kRows = kWarps * tile::kWarpSize;
  Expr across = ceilDiv(paddedN, kRows);
  b.launch(name, kWarps, codes.batches.total * across, [&] {
    Expr batch = b.blockId();
    Expr n = takeDigit(batch, across) * kRows +
             b.iota(Layout::blocked({kRows}, 1, kWarps), 0);
    Expr factor = format.global
                      ? gatherGlobal(batch, n, b.i1(true))
                      : b.integer(tileType(n.layout(), b.getF32Type()), 1);
    b.store(factor, factorPlane, batch * paddedN + n, n < paddedN);
    if (format.global)
      b.store(factor, globalPlane, batch * paddedN + n, n < paddedN);
  });
}

/// Turns codes into what a record holds, and back.
static Expr flipSigns(const plan::WeightFormat &format, Expr codes) {
  return format.madeUnsigned ? codes ^ llvm::minIntN(format.codeBits()) : codes;
}

void PackedWeights::writeRecord(Expr batch, Expr firstN, Expr firstK) const {
  auto lanes = packing.record.offsets.begin() + llvm::Log2_64(kPackedRun);
  auto warps = lanes + tile::kLaneBits;
  Layout layout{{packing.record.offsets.begin(), lanes},
                {lanes, warps},
                {warps, packing.record.offsets.end()},
                {1, 1, 1}};
  Expr row = b.iota(layout, 1), column = b.iota(layout, 2);
  Expr n = firstN + row, k = firstK + column;
  Expr inside = (n < codes.rows.total.i32()) & (k < codes.k().i32());
  Expr values =
      loadElements(b, codes.buffer, codes.coordsOf(batch, n, k), inside);
  b.store(flipSigns(format, values),
          b.advance(codePlane, codesAt(batch, firstN, firstK)),
          b.locate(packing.record, {b.i32(0), row, column}), Expr(),
          kPackedRun);
}

/// ORs the bits of the code with this index into `words`.
static void placeCode(const FloatPacking &places, int index, Expr code,
                      Exprs &words) {
  int width = static_cast<int>(tile::elementBits(code.type()));
  code = code.unsignedTo(words.front().element());
  for (int first = 0, end = 0; first < width; first = end) {
    int place = places.placeOf(index, first);
    for (end = first + 1; end < width && places.placeOf(index, end) % 32 != 0 &&
                          places.placeOf(index, end) == place + end - first;)
      ++end;
    Expr run = (code >> first) & ((1 << (end - first)) - 1);
    words[place / 32] = words[place / 32] | (run << place % 32);
  }
}

void PackedWeights::writeRearrangedRecord(Expr batch, Expr firstN,
                                          Expr firstK) const {
  FloatPacking places(format.code, format.compute);
  ArrayRef<tile::Coord> bases = packing.record.offsets;
  Expr set = b.iota(
      Layout::blocked({kSetsPerRecord}, 1, kSetsPerRecord / tile::kWarpSize),
      0);
  auto startAlong = [&](unsigned axis) {
    return xorOfBits(
        set, llvm::map_to_vector(
                 bases.drop_front(llvm::Log2_64(FloatPacking::kCodes)),
                 [&](const tile::Coord &basis) { return basis[axis]; }));
  };
  Expr record = b.advance(codePlane, codesAt(batch, firstN, firstK));
  Expr row = firstN + startAlong(1), column = firstK + startAlong(2);

  Exprs words(places.numWords(), b.integer(set.type(), 0));
  std::map<int64_t, Expr> specialInRow;
  for (int i = 0; i < FloatPacking::kCodes; ++i) {
    tile::Coord within = tile::combine(3, bases, i);
    Expr n = row + within[1], k = column + within[2];
    Expr code =
        loadElements(b, codes.buffer, codes.coordsOf(batch, n, k),
                     (n < codes.rows.total.i32()) & (k < codes.k().i32()));
    placeCode(places, i, code, words);
    if (!format.trustsCodes())
      continue;
    Expr &any = specialInRow[within[1]];
    any =
        any ? any | isSpecial(code, format.code) : isSpecial(code, format.code);
  }
  for (int64_t i = 0; i < places.numWords(); ++i)
    b.store(words[i], record, set + i * kSetsPerRecord, Expr());
  for (auto [within, any] : specialInRow)
    spoilRow(batch, row + within, any);
}

void PackedWeights::packCodes(const std::string &name) const {
  // A block writes one record.
  int64_t threads = format.rearranged ? kSetsPerRecord
                                      : kRecordRows * kRecordDepth / kPackedRun;
  Expr across = paddedN / kRecordRows, down = paddedK / kRecordDepth;
  b.launch(name, threads / tile::kWarpSize, codes.batches.total * down * across,
           [&] {
             Expr batch = b.blockId();
             // Blocks that run together read neighbouring parts of the same
             // rows.
             Expr firstK = takeDigit(batch, down) * kRecordDepth;
             Expr firstN = takeDigit(batch, across) * kRecordRows;
             if (format.rearranged)
               writeRearrangedRecord(batch, firstN, firstK);
             else
               writeRecord(batch, firstN, firstK);
           });
}

void PackedWeights::packParameters(const std::string &name) const {
  constexpr int64_t kWarps = 4, kRows = kWarps * tile::kWarpSize;
  Expr across = ceilDiv(paddedN, kRows);
  b.launch(name, kWarps, codes.batches.total * groups * across, [&] {
    Expr batch = b.blockId();
    Expr group = takeDigit(batch, groups);
    Expr n = takeDigit(batch, across) * kRows +
             b.iota(Layout::blocked({kRows}, 1, kWarps), 0);
    Expr k = group * format.group;
    Parameters<Expr> values = gatherParameters(
        batch, n, k, format.group ? k < codes.k().i32() : b.i1(true));
    if (format.trustsScales())
      spoilRow(batch, n, isSpecial(values.scale, format.scale));
    auto store = [&](const Field &field, Expr value) {
      if (value)
        b.store(value, parameterPlane, fieldOffset(field, batch, n, group),
                n < paddedN);
    };
    store(packing.fields.scale, values.scale);
    store(packing.fields.pivot, values.pivot);
    store(packing.fields.shift, values.shift);
  });
}

void PackedWeights::pack(const std::string &name) const {
  if (format.hasRowFactor())
    packRows(name + "_rows");
  packCodes(name + "_codes");
  if (format.scale)
    packParameters(name + "_scales");
}

void PackedWeights::unpackParameter(const std::string &name, const Buffer &part,
                                    const Field &field) const {
  emitMap(
      b, name, part,
      [&](Coords blocks, Expr mask) {
        // A block's parameters are those of its first element.
        Exprs coords;
        for (auto [index, size] : llvm::zip_equal(blocks, block))
          coords.push_back(index * std::clamp<int64_t>(size, 0, INT32_MAX));
        Expr group = format.group
                         ? codes.columns.linearize(coords) / format.group
                         : b.i32(0);
        Expr offset = fieldOffset(field, codes.batches.linearize(coords),
                                  codes.rows.linearize(coords), group);
        return b.load(parameterPlane, b.broadcast(offset, mask.layout()),
                      mask & (codes.batches.total * codes.rows.total > 0),
                      field.type);
      },
      MapRuns::Rarely);
}

void PackedWeights::unpackGlobal(const std::string &name) const {
  emitMap(
      b, name, parts.back(),
      [&](Coords own, Expr mask) {
        Exprs coords(codes.buffer.rank(), b.i32(0));
        for (auto [axis, coord] : llvm::zip_equal(globalAxes, own))
          coords[axis] = coord;
        Expr offset = codes.batches.linearize(coords) * paddedN +
                      codes.rows.linearize(coords);
        return b.load(globalPlane, b.broadcast(offset, mask.layout()),
                      mask & (codes.batches.total * codes.rows.total > 0),
                      b.getF32Type());
      },
      MapRuns::Rarely);
}

/// The place of one bit of the code with this index in its set.
static Expr lookUpPlace(const FloatPacking &places, Expr index, int bit) {
  Builder &b = index.getBuilder();
  std::array<int64_t, 2> tables{};
  for (int code = 0; code < FloatPacking::kCodes; ++code)
    tables[code / 8] |= int64_t{places.placeOf(code, bit)} << code % 8 * 8;
  Expr table = select(index < 8, b.i64(tables[0]), b.i64(tables[1]));
  return (table >> (index % 8 * 8)).i32() & 0xFF;
}

Expr PackedWeights::unpackCode(Coords coords, Expr mask) const {
  Expr n = codes.rows.linearize(coords), k = codes.columns.linearize(coords);
  Expr record = codesAt(codes.batches.linearize(coords), n, k);
  Expr index = b.locate(packing.record, {b.i32(0), n, k});
  Type type = codes.buffer.storageType();
  if (!format.rearranged)
    return flipSigns(
        format,
        b.load(codePlane, record * 8 / format.codeBits() + index, mask, type));
  FloatPacking places(format.code, format.compute);
  Expr code = b.i32(0);
  for (int bit = 0; bit < format.codeBits(); ++bit) {
    Expr place = lookUpPlace(places, index % FloatPacking::kCodes, bit);
    Expr word = b.load(codePlane,
                       record / 4 + place / 32 * kSetsPerRecord +
                           index / FloatPacking::kCodes,
                       mask, b.getI32Type());
    code = code | (((word >> place % 32) & 1) << bit);
  }
  return code.to(type);
}

void PackedWeights::unpack(const std::string &name) const {
  emitMap(
      b, name + "_codes", codes.buffer,
      [&](Coords coords, Expr mask) { return unpackCode(coords, mask); },
      MapRuns::Rarely);
  if (format.global)
    unpackGlobal(name + "_global");
  if (format.scale)
    unpackParameter(name + "_scales", parts[1], packing.fields.scale);
  if (format.hasPivot())
    unpackParameter(name + "_zeros", parts[2],
                    format.hasResidual() ? packing.fields.shift
                                         : packing.fields.pivot);
}

} // namespace lowp::matmul
