//===- Map.cpp - A kernel that computes each element of a buffer ----------===//
//
// A block of threads covers a box of 2^10 elements whose sides are powers of
// two. The host deals out the ten bits of an element's index in the box: first
// to the axis that has stride 1, then to the others from last to first. So for
// a row-major 4096x32 target, bits 0-4 are the column and bits 5-9 the row, and
// for a column-major one all ten are the row. One kernel thus coalesces under
// any strides, and finds its coordinates with shifts and no division.
//
// A CPU's vectors need a constant length, so there the first bits go to the
// last axis, whatever its stride, unless elements share bytes.
//
//===----------------------------------------------------------------------===//

#include "Buffer.h"

using namespace mlir;
using namespace lowp::tile;

namespace lowp {

static constexpr int64_t kBoxBits = 10;
static constexpr int64_t kMapWarps = 4;

namespace {
/// Host values, all i64.
struct Box {
  struct Side {
    /// The axis takes `bits` bits of the index, from bit `shift` up.
    Expr shift, bits;
    /// The number of boxes along the axis.
    Expr count;
  };
  SmallVector<Side> sides;
  /// The bits that no axis took. An index that has one set is no element.
  Expr spare;
  Expr blocks;
  /// Those first bits of a CPU, and their axis.
  int64_t runBits = 0;
  std::optional<unsigned> runAxis;
};
} // namespace

/// `min(ceil(log2(size)), kBoxBits)`.
static Expr bitsToCover(Builder &b, Expr size) {
  Expr bits = b.i64(0);
  for (int64_t bit = 0; bit < kBoxBits; ++bit)
    bits = bits + (size > (int64_t{1} << bit)).unsignedTo(b.getI64Type());
  return bits;
}

static Box chooseBox(Builder &b, const Buffer &target) {
  Expr zero = b.i64(0), one = b.i64(1);
  // A target's elements do not overlap, so at most one axis is contiguous.
  Exprs contiguous, wanted;
  Expr used = zero;
  for (auto [size, stride] : llvm::zip_equal(target.sizes, target.strides)) {
    contiguous.push_back(equal(stride, 1) & (size > 1));
    wanted.push_back(bitsToCover(b, size));
    used = select(contiguous.back(), wanted.back(), used);
  }

  Box box{SmallVector<Box::Side>(target.rank()), zero, one};
  for (auto [axis, size] : llvm::enumerate(target.sizes))
    if (b.cpu && target.bits >= 8 && size.constant() != 1)
      box.runAxis = axis;
  if (box.runAxis) {
    constexpr int64_t kDynamicRunBits = 6;
    box.runBits = wanted[*box.runAxis].constant().value_or(
        target.rank() == 1 ? kBoxBits : kDynamicRunBits);
    contiguous.assign(target.rank(), b.i1(false));
    contiguous[*box.runAxis] = b.i1(true);
    used = wanted[*box.runAxis] = b.i64(box.runBits);
  }
  if (target.bits < 8) {
    // The low bits pick an element among those that share bytes, which only the
    // contiguous axis may fill.
    box.spare = b.i64(target.packSize() - 1) >> used << used;
    used = max(used, llvm::Log2_64(target.packSize()));
  }
  for (unsigned axis = target.rank(); axis-- > 0;) {
    Expr taken = min(wanted[axis], b.i64(kBoxBits) - used);
    Box::Side &side = box.sides[axis];
    side.shift = select(contiguous[axis], zero, used);
    side.bits = select(contiguous[axis], wanted[axis], taken);
    side.count = (target.sizes[axis] + ((one << side.bits) - 1)) >> side.bits;
    used = select(contiguous[axis], used, used + taken);
    box.blocks = box.blocks * side.count;
  }
  box.spare = box.spare | (b.i64(1 << kBoxBits) - (one << used));
  return box;
}

void emitMap(Builder &b, const Twine &name, const Buffer &target,
             function_ref<Expr(Coords, Expr)> compute, MapRuns runs) {
  if (llvm::any_of(target.sizes,
                   [](Expr size) { return size.constant() == 0; }))
    return;
  Box box = chooseBox(b, target);
  int64_t pack = target.packSize();
  // Several stores a thread hide latency, but each is a copy of the code.
  int64_t warps =
      runs == MapRuns::Often ? kMapWarps : (1 << kBoxBits) / (pack * kWarpSize);
  Layout layout = Layout::blocked({1 << kBoxBits}, pack, warps);
  b.launch(name, warps, box.blocks, [&] {
    Expr index = b.iota(layout, 0), block = b.blockId();
    auto shifted = [&](Expr value) { return value >> box.runBits; };
    Expr mask = equal(shifted(index) & shifted(box.spare.i32()), 0);
    Exprs coords(target.rank());
    for (unsigned axis = target.rank(); axis-- > 0;) {
      const Box::Side &side = box.sides[axis];
      Expr bits = side.bits.i32(), count = side.count.i32();
      Expr origin = (axis == 0 ? block : block % count) << bits;
      Expr digits = axis == box.runAxis
                        ? index
                        : shifted(index) >> (side.shift.i32() - box.runBits);
      Expr within = digits & ((b.i32(1) << bits) - 1);
      coords[axis] = within + origin;
      mask = mask & (coords[axis] < target.sizes[axis].i32());
      if (axis > 0)
        block = block / count;
    }

    Expr values = b.broadcast(compute(coords, mask), layout);
    if (pack == 1)
      return storeElements(b, target, coords, mask, values);
    assert(isa<IntegerType>(values.element()) && "convert the values first");
    values = select(mask, values, b.integer(values.element(), 0));
    b.store(values.to(target.storageType()), target.pointer,
            b.broadcast(offsetOf(b, target, coords), layout), mask, pack);
  });
}

void emitCopy(Builder &b, const Twine &name, const Buffer &source,
              const Buffer &target, MapRuns runs) {
  auto load = [&](Coords coords, Expr mask) {
    return loadValues(b, source, coords, mask);
  };
  emitMap(b, name, target, load, runs);
}

} // namespace lowp
