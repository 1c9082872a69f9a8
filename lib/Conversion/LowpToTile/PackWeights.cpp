//===- PackWeights.cpp - Weights in the order that lanes read them --------===//

#include "Matmul.h"

#include "mlir/Dialect/Math/IR/Math.h"

#include <numeric>

using namespace mlir;

namespace lowp::matmul {

using plan::kRecordDepth;
using plan::kRecordRows;
using tile::elementBits;

Packing::Packing(const plan::WeightFormat &format,
                 const tile::MmaInstruction &instruction,
                 ArrayRef<plan::ScheduleAttr> schedules)
    : format(format), instruction(instruction),
      record(recordLayout(instruction, format.codeBits())) {
  for (plan::ScheduleAttr schedule : schedules) {
    nMultiple = std::lcm(nMultiple, schedule.getTileSize().n);
    kMultiple = std::lcm(kMultiple, schedule.getTileSize().k);
  }
  int64_t end = 0;
  auto append = [&](Type type) -> Field {
    if (!type)
      return {};
    return {type,
            std::exchange(end, end + kRecordRows * elementBits(type) / 8)};
  };
  Type byte = IntegerType::get(format.code.getContext(), 8);
  scale = append(format.scale);
  pivot = append(format.hasPivot() ? byte : Type());
  shift = append(format.hasResidual() ? format.shiftType() : Type());
}

std::string Packing::tag() const {
  std::string text;
  llvm::raw_string_ostream os(text);
  os << "records v1 of " << format.code << " in "
     << tile::MemoryAttr::get(format.code.getContext(), record)
     << ", padded to " << nMultiple << "x" << kMultiple << ", group "
     << format.group;
  for (auto [name, type] :
       {std::pair("scale", format.scale), std::pair("zero", format.zero),
        std::pair("offset", format.offset)})
    if (type)
      os << ", " << name << " " << type;
  return text;
}

MemoryLayout Packing::fieldLayout(const Field &field) const {
  int64_t recordBits = kRecordRows * format.parameterBytes() * 8;
  return {tile::basesAlong(3, 1, 1, kRecordRows),
          {0, recordBits / elementBits(field.type), 0}};
}

PackedWeights::PackedWeights(Builder &b, const Packing &packing,
                             plan::MatmulOp op, const Buffers &parts)
    : b(b), packing(packing), parts(parts),
      batches(b, parts.front(), op.getWBatch()),
      rows(b, parts.front(), op.getWN()), kAxis(op.getWK().front()) {
  const plan::WeightFormat &format = packing.format;
  if (auto type = dyn_cast<QTensorType>(op.getW().getType()))
    block = type.getBlock();
  paddedN = ceilDiv(rows.total, packing.nMultiple) * packing.nMultiple;
  // An empty sum still takes one step, of zeros.
  paddedK = ceilDiv(max(parts.front().sizes[kAxis], 1), packing.kMultiple) *
            packing.kMultiple;
  groups = format.group ? paddedK / format.group : b.i64(1);
  codeRowBytes = paddedN * (kRecordDepth * format.codeBits() / 8);
  parameterRowBytes = paddedN * format.parameterBytes();

  constexpr int64_t kMaxSide = (int64_t{1} << 31) - 1, kMaxWeights = 1LL << 40;
  require((paddedN <= kMaxSide) & (paddedK <= kMaxSide) &
              (batches.total <= kMaxSide) &
              (batches.total * paddedN <= b.i64(kMaxWeights) / paddedK),
          "the einsum's weights are too large: padded to whole tiles they are "
          "{0} x {1} x {2}, and the limits are 2^31 - 1 a side and 2^40 in all",
          {batches.total, paddedN, paddedK});
}

Expr PackedWeights::codeBytes() const {
  return batches.total * (paddedK / kRecordDepth) * codeRowBytes;
}

Expr PackedWeights::bytes() const {
  return codeBytes() + batches.total * groups * parameterRowBytes;
}

void PackedWeights::placeAt(Expr pointer) {
  codes = pointer;
  parameters = b.advance(pointer, codeBytes());
}

Expr PackedWeights::codesAt(Expr batch, Expr n, Expr k) const {
  int64_t recordBytes =
      kRecordRows * kRecordDepth * packing.format.codeBits() / 8;
  return (batch * (paddedK / kRecordDepth) + k / kRecordDepth) * codeRowBytes +
         (n / kRecordRows).i64() * recordBytes;
}

Expr PackedWeights::parametersAt(Expr batch, Expr n, Expr group) const {
  return (batch * groups + group) * parameterRowBytes +
         (n / kRecordRows).i64() *
             (kRecordRows * packing.format.parameterBytes());
}

Expr PackedWeights::fieldOffset(const Field &field, Expr batch, Expr n,
                                Expr group) const {
  return (parametersAt(batch, n, group) + field.start) /
             (elementBits(field.type) / 8) +
         n % kRecordRows;
}

Exprs PackedWeights::coordsOf(Expr batch, Expr n, Expr k) const {
  Exprs coords(parts.front().rank());
  batches.delinearize(batch, coords);
  rows.delinearize(n, coords);
  coords[kAxis] = k;
  return coords;
}

/// Takes the next digit, in base `radix`, off the low end of `index`.
static Expr takeDigit(Expr &index, Expr radix) {
  radix = max(radix, 1).i32();
  return std::exchange(index, index / radix) % radix;
}

void PackedWeights::packCodes(const std::string &name) const {
  // A block writes one record, and each thread a run of it.
  constexpr int64_t kRun = 8, kWarps = 8;
  Expr across = paddedN / kRecordRows, down = paddedK / kRecordDepth;
  b.launch(name, kWarps, batches.total * down * across, [&] {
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
    Expr inside =
        (n < rows.total.i32()) & (k < parts.front().sizes[kAxis].i32());
    Expr values = loadElements(b, parts.front(), coordsOf(batch, n, k), inside);
    if (int64_t bias = packing.format.bias())
      values = values ^ bias;
    b.store(values, b.advance(codes, codesAt(batch, firstN, firstK)),
            b.locate(packing.record, {b.i32(0), row, column}), Expr(), kRun);
  });
}

/// The code nearest to the one that means 0, biased as packed codes are.
static Expr nearestPivot(const plan::WeightFormat &format, Expr scale,
                         Expr shift) {
  Builder &b = shift.getBuilder();
  Expr zero = format.zero && format.zero.isUnsignedInteger()
                  ? shift.unsignedTo(b.getF32Type())
                  : shift.f32();
  if (format.offset)
    zero = zero * -1 / scale.f32();
  // Any pivot gives the right sum, so a NaN may take whichever is simplest.
  int64_t lowest = -format.bias(), count = int64_t{1} << format.codeBits();
  zero = min(select(zero > lowest, zero, b.integer(zero.type(), lowest)),
             lowest + count - 1);
  Expr nearest = b(math::RoundEvenOp::create(b, zero)).i32();
  return (nearest + format.bias()).to(b.getI8Type());
}

void PackedWeights::packParameters(const std::string &name) const {
  constexpr int64_t kWarps = 4, kRows = kWarps * tile::kWarpSize;
  const plan::WeightFormat &format = packing.format;
  Expr across = ceilDiv(paddedN, kRows);
  b.launch(name, kWarps, batches.total * groups * across, [&] {
    Expr batch = b.blockId();
    Expr group = takeDigit(batch, groups);
    Expr n = takeDigit(batch, across) * kRows +
             b.iota(Layout::blocked({kRows}, 1, kWarps), 0);
    Exprs coords = coordsOf(batch, n, group * format.group);
    for (auto [coord, size] : llvm::zip_equal(coords, block))
      coord = size == QTensorType::kWholeAxis || size > INT32_MAX
                  ? b.i32(0)
                  : coord / size;
    Expr inside = (n < rows.total) & (coords[kAxis] < parts[1].sizes[kAxis]);
    auto store = [&](const Field &field, Expr value) {
      b.store(value, parameters, fieldOffset(field, batch, n, group),
              n < paddedN);
    };

    // An empty sum is 0 whatever its scale; the kernel sees to that.
    Expr scale = loadElements(b, parts[1], coords, inside);
    store(packing.scale, scale);
    if (!format.hasPivot())
      return;
    Expr shift = loadElements(b, parts[2], coords, inside);
    if (!format.hasResidual())
      return store(packing.pivot, (shift + format.bias()) &
                                      ((int64_t{1} << format.codeBits()) - 1));
    store(packing.shift, shift);
    store(packing.pivot, nearestPivot(format, scale, shift));
  });
}

void PackedWeights::pack(const std::string &name) const {
  packCodes(name + "_codes");
  if (packing.format.scale)
    packParameters(name + "_scales");
}

void PackedWeights::unpackParameter(const std::string &name, const Buffer &part,
                                    const Field &field, int64_t bias) const {
  emitMap(b, name, part, [&](Coords blocks, Expr mask) {
    // A block's parameters are those of its first element.
    Exprs coords;
    for (auto [index, size] : llvm::zip_equal(blocks, block))
      coords.push_back(index * std::clamp<int64_t>(size, 0, INT32_MAX));
    int64_t group = packing.format.group;
    Expr offset =
        fieldOffset(field, batches.linearize(coords), rows.linearize(coords),
                    group ? coords[kAxis] / group : b.i32(0));
    Expr value = b.load(parameters, b.broadcast(offset, mask.layout()),
                        mask & (batches.total * rows.total > 0), field.type);
    return bias ? value - bias : value;
  });
}

void PackedWeights::unpack(const std::string &name) const {
  const plan::WeightFormat &format = packing.format;
  emitMap(b, name + "_codes", parts.front(), [&](Coords coords, Expr mask) {
    Expr n = rows.linearize(coords), k = coords[kAxis];
    Expr offset =
        codesAt(batches.linearize(coords), n, k) * 8 / format.codeBits() +
        b.locate(packing.record, {b.i32(0), n, k});
    Expr value = b.load(codes, offset, mask, parts.front().storageType());
    return format.bias() ? value ^ format.bias() : value;
  });
  if (format.scale)
    unpackParameter(name + "_scales", parts[1], packing.scale, 0);
  if (format.hasResidual())
    unpackParameter(name + "_zeros", parts[2], packing.shift, 0);
  else if (format.hasPivot())
    unpackParameter(name + "_zeros", parts[2], packing.pivot, format.bias());
}

} // namespace lowp::matmul
