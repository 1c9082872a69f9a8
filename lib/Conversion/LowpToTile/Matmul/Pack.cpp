//===- Pack.cpp - The kernels that pack weights, and undo it --------------===//

#include "PackedWeights.h"

using namespace mlir;

namespace lowp::matmul {

using plan::kRecordDepth;
using plan::kRecordRows;

/// Takes the next digit, in base `radix`, off the low end of `index`.
static Expr takeDigit(Expr &index, Expr radix) {
  radix = max(radix, 1).i32();
  return std::exchange(index, index / radix) % radix;
}

void PackedWeights::packCodes(const std::string &name) const {
  // A block writes one record, and each thread a run of it.
  constexpr int64_t kRun = 8, kWarps = 8;
  Expr across = paddedN / kRecordRows, down = paddedK / kRecordDepth;
  b.launch(name, kWarps, codes.batches.total * down * across, [&] {
    Expr batch = b.blockId();
    // Blocks that run together read neighbouring parts of the same rows.
    Expr firstK = takeDigit(batch, down) * kRecordDepth;
    Expr firstN = takeDigit(batch, across) * kRecordRows;

    auto lanes = packing.record.offsets.begin() + llvm::Log2_64(kRun);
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
    b.store(values, b.advance(codePlane, codesAt(batch, firstN, firstK)),
            b.locate(packing.record, {b.i32(0), row, column}), Expr(), kRun);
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
    Parameters<Expr> values =
        gatherParameters(batch, n, group * format.group, b.i1(true));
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
        Expr group =
            format.group ? coords[codes.kAxis] / format.group : b.i32(0);
        Expr offset = fieldOffset(field, codes.batches.linearize(coords),
                                  codes.rows.linearize(coords), group);
        return b.load(parameterPlane, b.broadcast(offset, mask.layout()),
                      mask & (codes.batches.total * codes.rows.total > 0),
                      field.type);
      },
      MapRuns::Rarely);
}

void PackedWeights::unpack(const std::string &name) const {
  emitMap(
      b, name + "_codes", codes.buffer,
      [&](Coords coords, Expr mask) {
        Expr n = codes.rows.linearize(coords), k = coords[codes.kAxis];
        Expr offset = codesAt(codes.batches.linearize(coords), n, k) * 8 /
                          format.codeBits() +
                      b.locate(packing.record, {b.i32(0), n, k});
        return b.load(codePlane, offset, mask, codes.buffer.storageType());
      },
      MapRuns::Rarely);
  if (format.scale)
    unpackParameter(name + "_scales", parts[1], packing.fields.scale);
  if (format.hasPivot())
    unpackParameter(name + "_zeros", parts[2],
                    format.hasResidual() ? packing.fields.shift
                                         : packing.fields.pivot);
}

} // namespace lowp::matmul
