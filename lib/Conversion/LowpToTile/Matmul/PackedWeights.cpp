//===- PackedWeights.cpp - The packed layout, and reading it --------------===//

#include "PackedWeights.h"

#include "../Common/Buffer.h"
#include "Results.h"
#include "lowp/Dialect/Tile/IR/FloatPacking.h"

#include <numeric>

using namespace mlir;

namespace lowp::matmul {

using plan::kRecordDepth;
using plan::kRecordRows;
using tile::elementBits;
using tile::SharedType;

Packing::Packing(const plan::WeightFormat &format,
                 const tile::MmaInstruction &instruction,
                 ArrayRef<plan::ScheduleAttr> schedules)
    : format(format), record(recordLayout(instruction, format)) {
  for (plan::ScheduleAttr schedule : schedules) {
    nMultiple =
        std::lcm(nMultiple, schedule.getTileSize().n * schedule.getCluster());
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
  fields.scale = append(format.scale ? computeType(format.scale) : Type());
  fields.pivot = append(format.hasPivot() ? byte : Type());
  fields.shift = append(format.hasResidual() ? format.shiftType() : Type());
}

std::string Packing::tag(const plan::WeightSource &source) const {
  auto [weight, views] = *plan::findWeight(source.value);
  std::string text;
  llvm::raw_string_ostream os(text);
  os << describeWeight(weight, source.batch, source.n, source.k)
     << ", as records v1"
     << " in " << tile::MemoryAttr::get(format.code.getContext(), record)
     << ", padded to " << nMultiple << "x" << kMultiple << ", group "
     << format.group;
  for (Operation *op : llvm::reverse(views))
    os << ", " << op->getName() << " " << op->getAttrDictionary() << " to "
       << op->getResult(0).getType();
  if (format.rearranged)
    os << ", rearranged for " << format.compute;
  if (format.madeUnsigned)
    os << ", made unsigned";
  return text;
}

MemoryLayout Packing::fieldLayout(const Field &field) const {
  int64_t recordBits = kRecordRows * format.parameterBytes() * 8;
  return {tile::basesAlong(3, 1, 1, kRecordRows),
          {0, recordBits / elementBits(field.type), 0}};
}

PackedWeights::PackedWeights(Builder &b, const plan::WeightSource &source,
                             const Packing &packing, const Buffers &parts)
    : Weights(b, source, packing.format, parts), packing(packing) {
  Expr batches = codes.batches.total;
  paddedN = ceilDiv(codes.rows.total, packing.nMultiple) * packing.nMultiple;
  // An empty sum still takes one step, of zeros.
  paddedK = ceilDiv(max(codes.k(), 1), packing.kMultiple) * packing.kMultiple;
  constexpr int64_t kMaxWeights = int64_t{1} << 40;
  require((paddedN <= INT32_MAX) &
              (batches * paddedN <= b.i64(kMaxWeights) / paddedK),
          "the einsum's weights are too large: padded to whole tiles they are "
          "{0} x {1} x {2}, and the limits are 2^31 - 1 a side and 2^40 in all",
          {batches, paddedN, paddedK});

  groups = format.group ? ceilDiv(paddedK, format.group) : b.i64(1);
  codeRowBytes = paddedN * (kRecordDepth * format.codeBits() / 8);
  parameterRowBytes = paddedN * format.parameterBytes();
  Expr codeBytes = batches * (paddedK / kRecordDepth) * codeRowBytes;
  Expr parameterBytes = batches * groups * parameterRowBytes;
  Expr factorBytes = batches * paddedN * (format.hasRowFactor() ? 4 : 0);
  codePlane = b(host::PreparedOp::create(
      b, codeBytes + parameterBytes + factorBytes * (format.global ? 2 : 1),
      packing.tag(source)));
  parameterPlane = b.advance(codePlane, codeBytes);
  factorPlane = b.advance(parameterPlane, parameterBytes);
  globalPlane = b.advance(factorPlane, factorBytes);
}

Expr PackedWeights::codesAt(Expr batch, Expr n, Expr k) const {
  int64_t recordBytes = kRecordRows * kRecordDepth * format.codeBits() / 8;
  return (batch * (paddedK / kRecordDepth) + k / kRecordDepth) * codeRowBytes +
         (n / kRecordRows).i64() * recordBytes;
}

Expr PackedWeights::parametersAt(Expr batch, Expr n, Expr group) const {
  return (batch * groups + group) * parameterRowBytes +
         (n / kRecordRows).i64() * (kRecordRows * format.parameterBytes());
}

Expr PackedWeights::fieldOffset(const Field &field, Expr batch, Expr n,
                                Expr group) const {
  return (parametersAt(batch, n, group) + field.start) /
             (elementBits(field.type) / 8) +
         n % kRecordRows;
}

Parameters<Expr>
PackedWeights::mapFields(function_ref<Expr(const Field &)> get) const {
  auto ifPresent = [&](const Field &field) {
    return field.type ? get(field) : Expr();
  };
  return {ifPresent(packing.fields.scale), ifPresent(packing.fields.pivot),
          ifPresent(packing.fields.shift)};
}

/// Fetches `count` runs of `bytes`, which warps pad to a power of two.
/// `startOf` gives a run's offset in words.
static Expr fetchRuns(const Tiling &tiling, Expr base, int64_t count,
                      int64_t bytes, function_ref<Expr(Expr)> startOf) {
  Builder &b = base.getBuilder();
  if (tiling.instruction.byGroup()) {
    SmallVector<Value> starts;
    for (int64_t run = 0; run < count; ++run)
      starts.push_back(b.advance(base, startOf(b.i32(run)) * 4));
    tile::Coord shape = {count, bytes / 4};
    return b(tile::FetchRunsOp::create(
        b,
        SharedType::get(shape, b.getI32Type(), MemoryLayout::rowMajor(shape)),
        starts));
  }
  // Words, not bytes, only because the tile of offsets is then smaller.
  tile::Coord shape = {count,
                       static_cast<int64_t>(llvm::PowerOf2Ceil(bytes)) / 4};
  Layout copy = copyLayout(shape, 32, tiling.warps.volume());
  Expr word = b.iota(copy, 1);
  return b.fetch(base, startOf(b.iota(copy, 0)) + word,
                 shape[1] * 4 == bytes ? Expr() : word < bytes / 4,
                 b.getI32Type(), MemoryLayout::rowMajor(shape));
}

/// Sees fetched runs, from byte `start`, as [warps along k, n, `perWarp`],
/// where a run holds one extent of `memory` along k.
static Expr viewRuns(const Tiling &tiling, Expr runs, Type type,
                     MemoryLayout memory, int64_t perWarp, int64_t start) {
  Builder &b = runs.getBuilder();
  ArrayRef<int64_t> words = cast<SharedType>(runs.type()).getShape();
  memory.strides[2] = words[1] * 32 / elementBits(type);
  memory.strides[0] = memory.strides[2] * words[0] / tiling.warps.k;
  return b.view(
      runs, b.i32(start),
      SharedType::get({tiling.warps.k, tiling.size.n, perWarp}, type, memory));
}

Exprs PackedWeights::readCodes(const Tiling &tiling, Expr runs, int64_t k,
                               int64_t length) const {
  if (!format.rearranged) {
    MemoryLayout memory = packing.record;
    memory.strides[1] = kRecordRows * kRecordDepth;
    return {b.read(viewRuns(tiling, runs, codes.buffer.storageType(), memory,
                            tiling.depth, 0),
                   tiling.codes.resized(2, length), {0, 0, k})};
  }
  constexpr int64_t kUnits = kRecordDepth / tile::FloatPacking::kCodes;
  int64_t count = tile::FloatPacking(format.code, format.compute).numWords();
  MemoryLayout memory{tile::basesAlong(3, 2, 1, kUnits),
                      {0, count * kRecordRows * kUnits, 0}};
  llvm::append_range(memory.offsets, tiling.words.lanes);
  // On AMD's targets a set is 16 codes of one row, so it has their coordinates.
  if (tiling.instruction.isAmd()) {
    memory.offsets = ArrayRef(packing.record.offsets)
                         .drop_front(llvm::Log2_64(tile::FloatPacking::kCodes));
    for (tile::Coord &basis : memory.offsets)
      basis[2] /= tile::FloatPacking::kCodes;
  }
  Exprs words;
  for (int64_t word = 0; word < count; ++word)
    words.push_back(b.read(
        viewRuns(tiling, runs, b.getI32Type(), memory, tiling.words.shape()[2],
                 word * kRecordRows * kUnits * 4),
        tiling.words.resized(2, length / tile::FloatPacking::kCodes),
        {0, 0, k / tile::FloatPacking::kCodes}));
  return words;
}

Weights::Step PackedWeights::read(const Tiling &tiling, const TilePlace &place,
                                  Expr step) const {
  const Mnk &size = tiling.size;
  int64_t records = size.k / kRecordDepth;
  Expr codeRuns =
      fetchRuns(tiling,
                stepped(codePlane, codesAt(place.wBatch, place.n, b.i32(0)),
                        step, codeRowBytes * records),
                records, size.n * kRecordDepth * format.codeBits() / 8,
                [&](Expr run) { return run * (codeRowBytes / 4); });
  // One run for each span of each warp, even where two share a group.
  Expr parameterRuns;
  if (int64_t group = format.group)
    parameterRuns = fetchRuns(
        tiling,
        stepped(parameterPlane, parametersAt(place.wBatch, place.n, b.i32(0)),
                step / std::max<int64_t>(group / size.k, 1),
                parameterRowBytes * std::max<int64_t>(size.k / group, 1)),
        size.k / tiling.span, size.n * format.parameterBytes(), [&](Expr run) {
          return run / (group / tiling.span) * (parameterRowBytes / 4);
        });

  auto readPiece = [=, this, &tiling](int64_t k, int64_t length) {
    return readCodes(tiling, codeRuns, k, length);
  };
  return {readPiece(0, tiling.depth),
          [=, this, &tiling](int64_t index) {
            return mapFields([&](const Field &field) {
              Expr values = viewRuns(tiling, parameterRuns, field.type,
                                     packing.fieldLayout(field),
                                     tiling.depth / tiling.span, field.start);
              return b.read(values, tiling.perRow, {0, 0, index});
            });
          },
          readPiece};
}

Parameters<Expr> PackedWeights::readOnlyGroup(const Tiling &tiling,
                                              const TilePlace &place) const {
  Expr start = parametersAt(place.wBatch, place.n, b.i32(0));
  Exprs coords = {b.i32(0), b.iota(tiling.perRow, 1), b.i32(0)};
  return mapFields([&](const Field &field) {
    return b.load(b.advance(parameterPlane, start + field.start),
                  b.locate(packing.fieldLayout(field), coords), place.hasTerms,
                  field.type, neighboursAlong(tiling.perRow, 1));
  });
}

Expr PackedWeights::readRowFactors(const Tiling &tiling,
                                   const TilePlace &place) const {
  return b.load(b.advance(factorPlane, (place.wBatch * paddedN + place.n) * 4),
                b.iota(tiling.perRow, 1), place.hasTerms, b.getF32Type(),
                neighboursAlong(tiling.perRow, 1));
}

} // namespace lowp::matmul
