//===- Boxes.cpp - Tiles of k and v, as wgmma reads them ------------------===//

#include "Boxes.h"

#include "Softmax.h"

using namespace mlir;
using namespace lowp::tile;

namespace lowp::attention {

Layout withUnitAxis(Layout layout) {
  for (Coord &basis :
       llvm::concat<Coord>(layout.registers, layout.lanes, layout.warps))
    basis.insert(basis.begin(), 0);
  layout.repeats.insert(layout.repeats.begin(), 1);
  return layout;
}

Expr onRing(Expr buffer, int64_t number, int64_t stages) {
  if (buffer)
    Value(buffer).getDefiningOp()->setAttr(
        kRingAttr, buffer.getBuilder().getDenseI64ArrayAttr({number, stages}));
  return buffer;
}

Boxes::Boxes(const Call &call, const Tiling &tiling, const Place &place,
             const Operand &operand, int64_t ring)
    : ring(ring), call(call), tiling(tiling), place(place), operand(operand),
      b(call.b), stored(operand.buffer().element) {
  bool isKey = &operand == &call.k;
  shared = isKey ? tiling.sharedKey : tiling.sharedValue;
  transposes = !isKey && elementBits(shared) == 8;
  columns = isKey ? boxColumns(tiling.depth, shared) : tiling.width;
  rawColumns = boxColumns(columns, stored);
  height =
      call.pages ? std::gcd(call.recipe.pageRows, tiling.keys) : tiling.keys;
  map = b.onHost(
      [&] { return operand.asLines().map(rawColumns, height, b.i1(true)); });
}

/// A page past the sequence's end, or before the window, lies outside the
/// tensor, so it is not read.
SmallVector<Value> Boxes::locate(Expr first) const {
  Point point = {{'b', place.sequence},
                 {'g', place.keyHead},
                 {'n', first + place.firstKey}};
  if (call.pages) {
    Expr rows = call.size('r');
    Expr column = min(first / rows, call.size('c') - 1);
    Expr page = b.loadScalar(
        call.pages.buffer().pointer,
        call.pages.offsetAt({{'b', place.sequence}, {'c', column}}));
    point['p'] =
        select((first < place.keyCount) & (first + height > place.firstShown),
               min(max(page, 0), call.size('p') - 1), call.size('p'));
    point['r'] = first % rows;
  }
  Exprs coords = operand.coordsOf(point);
  SmallVector<Value> box = {b.i32(0), coords[operand.tokenAxis()]};
  for (int64_t axis : llvm::reverse(operand.otherAxes()))
    box.push_back(coords[axis]);
  return box;
}

Expr Boxes::widened(Expr raw) const {
  constexpr int64_t kVector = 8, kPartElements = 2048;
  auto rows = static_cast<int64_t>(llvm::bit_floor<uint64_t>(
      std::min<int64_t>(kPartElements / columns, 32)));
  Layout part = Layout::blocked({1, rows, columns}, kVector, kStagingWarps);
  Exprs parts;
  for (int64_t key = 0; key < tiling.keys; key += rows)
    parts.push_back(
        widenTo(b.read(raw, part, {0, key, 0}), stored, shared).front());
  return b.concat(parts, 1);
}

/// A transposing read gives a thread two neighbouring channels of two
/// neighbouring keys. Two of those make two words with four keys each.
Expr Boxes::transposed(Expr raw) const {
  Layout read{{{0, 1, 0}, {0, 8, 0}, {0, 0, 1}},
              {{0, 2, 0}, {0, 4, 0}, {0, 0, 2}, {0, 0, 4}, {0, 0, 8}},
              {{0, 0, 16}},
              {1, 1, 1}};
  Layout written = call.recipe.output.instruction->fragments.a;
  written.warps = {{16, 0}};
  int64_t run = std::min<int64_t>(tiling.keys, 64);
  read = read.resized(1, run);
  written = withUnitAxis(written.resized(1, run));
  Exprs bands;
  for (int64_t channel = 0; channel < columns; channel += read.shape()[2]) {
    Exprs parts;
    for (int64_t key = 0; key < tiling.keys; key += run)
      parts.push_back(b.relabel(b.read(raw, read, {0, key, channel}), written));
    bands.push_back(b.concat(parts, 2));
  }
  return b.concat(bands, 1);
}

Expr Boxes::fetch(Expr first) const {
  SmallVector<Value> coords;
  for (int64_t key = 0; key < tiling.keys; key += height)
    coords.append(locate(first + key));
  Coord shape = {1, tiling.keys, rawColumns};
  auto type = SharedType::get(shape, operand.buffer().storageType(),
                              MemoryLayout::boxes(shape, elementBits(stored)));
  Expr raw = b(FetchBoxOp::create(b, type, map, coords, /*multicast=*/false,
                                  tiling.keys / height));
  if (!transposes && stored == shared)
    return onRing(raw, ring, tiling.stages);
  onRing(raw, ring + 1, Tiling::kRawStages);
  Expr moved = transposes ? transposed(raw) : widened(raw);
  return onRing(b.stage(moved, MemoryLayout::boxes(moved.layout().shape(),
                                                   elementBits(shared))),
                ring, tiling.stages);
}

void Boxes::clearMissing(Expr tile, Expr first) const {
  // Without lengths they are outside the tensor, and come as zeros.
  if (!call.keyLengths && !call.keyStarts)
    return;
  b.when(first + tiling.keys > place.keyCount, [&] {
    Layout layout =
        Layout::blocked(cast<SharedType>(tile.type()).getShape(),
                        kMaxVectorBits / elementBits(shared), tiling.warps);
    Expr key = b.iota(layout, transposes ? 2 : 1);
    if (transposes)
      key = (key & ~15) | xorOfBits(key & 15, {1, 8, 2, 4});
    Expr values = b.read(tile, layout, {0, 0, 0});
    values = select(key < place.keyCount - first, values,
                    b.integer(values.type(), 0));
    // A small tile has copies, which all threads must have read.
    BarrierOp::create(b);
    WriteOp::create(b, values, tile);
    PublishOp::create(b);
    BarrierOp::create(b);
  });
}

} // namespace lowp::attention
