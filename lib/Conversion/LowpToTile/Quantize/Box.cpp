//===- Box.cpp - Kernels that take a tensor a box at a time ---------------===//

#include "Box.h"

#include "../Common/Floats.h"

#include <cmath>

using namespace mlir;
using namespace lowp::tile;

namespace lowp::quantize {

//===----------------------------------------------------------------------===//
// Positions
//===----------------------------------------------------------------------===//

Box::Box(Builder &b, BoxRequest request)
    : b(b), request(std::move(request)), plan(this->request) {}

namespace {
/// A number of boxes. Where only the host knows it, the host also finds its
/// reciprocal, since a GPU has no instruction that divides integers.
struct BoxCount {
  explicit BoxCount(Expr count) : count(count) {
    if (!count.constant())
      reciprocal = ceilDiv(count.getBuilder().i64(int64_t{1} << kFractionBits),
                           max(count, 1));
  }

  /// Exact, as the index and the count are below 2^31.
  Expr divide(Expr index) const {
    if (!reciprocal)
      return index / count.i32();
    Expr wide = index.unsignedTo(count.type());
    Expr high =
        wide * (reciprocal >> 32) + ((wide * (reciprocal & UINT32_MAX)) >> 32);
    return (high >> (kFractionBits - 32)).i32();
  }

  static constexpr int64_t kFractionBits = 62;
  Expr count, reciprocal;
};
} // namespace

void Box::launch(const Twine &name, function_ref<void()> body) {
  SmallVector<BoxCount> counts;
  Expr boxes = b.i64(1);
  for (auto [side, size] : llvm::zip_equal(plan.sides, request.sizes)) {
    counts.emplace_back(side.covers ? b.i64(1) : ceilDiv(size, side.length()));
    boxes = boxes * counts.back().count;
  }
  if (boxes.constant() == 0)
    return;
  b.launch(name, int64_t{1} << plan.floats.warps.size(), boxes, [&] {
    Expr index = b.blockId();
    origin.resize(counts.size());
    for (unsigned axis = counts.size(); axis-- > 0;) {
      Expr outer = axis == 0 ? b.i32(0) : counts[axis].divide(index);
      Expr here = index - outer * counts[axis].count.i32();
      origin[axis] = counts[axis].count.constant() == 1
                         ? b.i32(0)
                         : here * plan.sides[axis].length();
      index = outer;
    }
    body();
  });
}

bool Box::isWithin(const Segment &segment, ArrayRef<int64_t> block) const {
  return segment.high <=
         plan.bitsWithin(request, segment.axis, block[segment.axis]);
}

static bool moves(const Bases &bases, unsigned axis) {
  return llvm::any_of(bases, [&](const Coord &basis) { return basis[axis]; });
}

Expr Box::position(const Layout &layout, unsigned axis, Filter keep) {
  Expr sum = b.i32(0);
  Coord shape = layout.shape();
  for (auto [index, segment] : llvm::enumerate(plan.segments))
    if (segment.axis == axis && shape[index] > 1 && keep(segment))
      sum = b.iota(layout, index) * plan.sides[axis].span(segment.low) + sum;
  return sum;
}

Expr Box::inside(const Layout &layout, Run run, ArrayRef<int64_t> block) {
  Expr mask = b.i1(true);
  for (auto [axis, side, size] : llvm::enumerate(plan.sides, request.sizes)) {
    if (!block.empty() && block[axis] == QTensorType::kWholeAxis)
      continue;
    auto outsideRun = [&](const Segment &s) { return !run.holds(s); };
    auto withinPeriod = [&, period = side.period](const Segment &s) {
      return outsideRun(s) && s.high <= llvm::Log2_64_Ceil(period);
    };
    if (size.constant().value_or(1) % side.length() != 0 || !size.constant())
      mask = (position(layout, axis, outsideRun) < size.i32() - origin[axis]) &
             mask;
    if (side.period)
      mask = (position(layout, axis, withinPeriod) < side.period) & mask;
  }
  return b.broadcast(mask, layout);
}

Expr Box::offsets(const Layout &layout, ArrayRef<Expr> strides, Run run) {
  // What differs between a thread's accesses is added last, and in 64 bits, so
  // that it can become an instruction's immediate.
  auto inRegisters = [&](const Segment &segment) {
    return moves(layout.registers, &segment - plan.segments.data());
  };
  Expr sum = b.i64(0);
  for (auto [axis, stride] : llvm::enumerate(strides)) {
    Expr first = position(layout, axis, std::not_fn(inRegisters));
    sum = (first + origin[axis]).unsignedTo(b.getI64Type()) * stride + sum;
  }
  for (auto [index, segment] : llvm::enumerate(plan.segments))
    if (inRegisters(segment) && !run.holds(segment))
      sum = sum + b.iota(layout, index).i64() *
                      (strides[segment.axis] *
                       plan.sides[segment.axis].span(segment.low));
  return b.broadcast(sum, layout);
}

Expr Box::offsets(const Layout &layout, const Buffer &buffer, Run run) {
  Exprs strides = buffer.strides;
  if (run.length > 1)
    strides[run.axis] = b.i64(1);
  return offsets(layout, strides, run);
}

std::pair<Expr, Expr> Box::indexInEights(unsigned use, ArrayRef<Expr> strides) {
  Run eight{request.uses[use].axis, 8};
  if (request.vector == 1 || request.uses[use].run < eight.length) {
    Expr index = offsets(layout(use), strides, Run());
    return {index / eight.length, index.i32() % eight.length};
  }
  return {offsets(layout(use), strides, eight) / eight.length,
          position(layout(use), eight.axis,
                   [&](const Segment &s) { return eight.holds(s); })};
}

//===----------------------------------------------------------------------===//
// Elements
//===----------------------------------------------------------------------===//

Expr Box::loadFloats(const Buffer &buffer) {
  Run run{request.lastAxis(), request.floatRun(buffer.bits)};
  return b.load(buffer.pointer, offsets(plan.floats, buffer, run),
                inside(plan.floats, floatRun()), buffer.storageType(),
                run.length);
}

void Box::storeFloats(const Buffer &buffer, Expr values) {
  Run run{request.lastAxis(), request.floatRun(buffer.bits)};
  b.store(b.convert(values, plan.floats), buffer.pointer,
          offsets(plan.floats, buffer, run), inside(plan.floats, floatRun()),
          run.length);
}

/// Only whole bytes can change threads.
static Expr convertCodes(Expr codes, const Layout &layout) {
  Builder &b = codes.getBuilder();
  if (codes.layout() == layout)
    return codes;
  return b.convert(codes.unsignedTo(b.getI8Type()), layout).to(codes.element());
}

Expr Box::loadCodes(const Buffer &buffer, unsigned use) {
  const Layout &stored = plan.uses[use].codes;
  Run run = codeRun(use);
  return convertCodes(b.load(buffer.pointer, offsets(stored, buffer, run),
                             inside(stored, run), buffer.storageType(),
                             run.length),
                      layout(use));
}

void Box::storeCodes(const Buffer &buffer, Expr codes, unsigned use) {
  const Layout &stored = plan.uses[use].codes;
  Run run = codeRun(use);
  codes = convertCodes(codes, stored);
  // Without vectors a row may end inside a byte, whose spare bits become 0.
  Expr mask = inside(stored, request.vector == 1 ? Run() : run);
  if (request.vector == 1 && run.length > 1)
    codes = select(mask, codes, b.integer(codes.type(), 0));
  b.store(codes, buffer.pointer, offsets(stored, buffer, run), mask,
          run.length);
}

//===----------------------------------------------------------------------===//
// Blocks
//===----------------------------------------------------------------------===//

Layout Box::perBlock(unsigned use, ArrayRef<int64_t> block) const {
  Layout result = layout(use);
  for (auto [index, segment] : llvm::enumerate(plan.segments))
    if (isWithin(segment, block))
      result = result.resized(index, 1);
  return result;
}

Exprs Box::blocksOf(const Layout &layout, ArrayRef<int64_t> block) {
  Exprs coords;
  for (auto [axis, length] : llvm::enumerate(block)) {
    auto across = [&](const Segment &s) { return !isWithin(s, block); };
    coords.push_back(request.isWhole(axis, length)
                         ? Expr()
                         : position(layout, axis, across) + origin[axis]);
  }
  return blockCoords(coords, block);
}

Expr Box::reduce(Combiner combiner, Expr x, ArrayRef<int64_t> block) {
  auto reduceOver = [&](Bases Layout::*kind) {
    for (auto [index, segment] : llvm::enumerate(plan.segments))
      if (isWithin(segment, block) && moves(x.layout().*kind, index))
        x = b.reduce(combiner, x, index);
  };
  reduceOver(&Layout::registers);
  reduceOver(&Layout::lanes);
  // One exchange gives each warp the results of all the others.
  Layout gathered = x.layout();
  for (auto [index, segment] : llvm::enumerate(plan.segments))
    for (Coord &basis : gathered.warps)
      if (isWithin(segment, block) && basis[index] != 0)
        gathered.registers.push_back(
            std::exchange(basis, Coord(gathered.rank(), 0)));
  x = b.convert(x, gathered);
  reduceOver(&Layout::registers);
  return x;
}

BlockRange Box::range(Expr x, unsigned use, Ends ends) {
  ArrayRef<int64_t> block = request.uses[use].block;
  x = x.f32();
  BlockRange range;
  if (ends == Ends::Magnitude) {
    // Elements outside the tensor were loaded as 0.
    range.hi = reduce(Combiner::Max, absoluteOf(x), block);
  } else {
    Expr mask = inside(x.layout(), floatRun());
    auto orElse = [&](double neutral) {
      return select(mask, x, b.real(x.type(), neutral));
    };
    Expr lo = reduce(Combiner::Min, orElse(INFINITY), block);
    Expr hi = reduce(Combiner::Max, orElse(-INFINITY), block);
    range.lo = select(lo > hi, b.real(lo.type(), 0), lo);
    range.hi = select(lo > hi, b.real(hi.type(), 0), hi);
  }
  range.coords = blocksOf(range.hi.layout(), block);
  range.mask = inside(range.hi.layout(), Run(), block);
  return range;
}

Expr Box::loadOnce(const Buffer &part, ArrayRef<int64_t> block,
                   const Layout &layout) {
  // The first of the lanes that share a block loads for them all. Where a warp
  // may have few elements, the first warp loads for the others too.
  bool few = request.vector == 1;
  for (unsigned axis = 1; axis < block.size(); ++axis)
    few |= block[axis] == QTensorType::kWholeAxis &&
           !request.sizes[axis].constant();
  Layout lanes = layout;
  SmallVector<unsigned> shared;
  for (auto [index, segment] : llvm::enumerate(plan.segments)) {
    if (!isWithin(segment, block))
      continue;
    if (moves(layout.lanes, index) || (few && moves(layout.warps, index)))
      shared.push_back(index);
    else
      lanes = lanes.resized(index, 1);
  }
  Expr mask = inside(lanes, Run(), block);
  for (unsigned index : shared)
    mask = equal(b.iota(lanes, index), 0) & mask;
  Expr values = loadValues(b, part, blocksOf(lanes, block), mask);
  if (!shared.empty()) {
    Type type = values.element(), bits = b.getIntegerType(elementBits(type));
    values = reduce(Combiner::Add,
                    values.bitcast(bits).unsignedTo(b.getI32Type()), block)
                 .to(bits)
                 .bitcast(type);
  }
  return values;
}

Expr Box::loadBlocks(const Buffer &part, ArrayRef<int64_t> block,
                     const Layout &layout) {
  return b.broadcast(loadOnce(part, block, layout), layout);
}

void Box::storeBlocks(const Buffer &target, Expr values,
                      ArrayRef<int64_t> block, unsigned use) {
  Layout blocks = perBlock(use, block);
  Expr mask = inside(blocks, Run(), block);
  for (auto [axis, length] : llvm::enumerate(block)) {
    Expr first = position(blocks, axis, [](const Segment &) { return true; });
    mask = mask & equal((first + origin[axis]) % cappedBlock(length), 0);
  }
  storeElements(b, target, blocksOf(blocks, block), mask, values);
}

//===----------------------------------------------------------------------===//
// Rows
//===----------------------------------------------------------------------===//

SmallVector<int64_t> Box::elementOrRow(bool isElement) const {
  SmallVector<int64_t> block(request.sizes.size(), 1);
  block.back() = isElement ? 1 : QTensorType::kWholeAxis;
  return block;
}

Layout Box::rowLayout() const {
  Layout result = plan.floats;
  for (auto [index, segment] : llvm::enumerate(plan.segments))
    if (segment.axis == request.lastAxis())
      result = result.resized(index, 1);
  return result;
}

std::pair<Exprs, Expr> Box::locateEach(bool isFull) {
  Layout layout = isFull ? plan.floats : rowLayout();
  SmallVector<int64_t> block = elementOrRow(isFull);
  return {blocksOf(layout, block), inside(layout, floatRun(), block)};
}

Expr Box::gather(const Buffer &buffer, bool isFull) {
  auto [coords, mask] = locateEach(isFull);
  return loadValues(b, buffer, coords, mask);
}

void Box::scatter(const Buffer &buffer, bool isFull, Expr values) {
  auto [coords, mask] = locateEach(isFull);
  storeElements(b, buffer, coords, mask, values);
}

Expr Box::fillOutside(Expr floats, Expr scalar) {
  return select(inside(plan.floats, floatRun()), floats, scalar);
}

Expr Box::reduceRows(Combiner combiner, Expr floats) {
  return b.convert(reduce(combiner, floats, elementOrRow(false)), rowLayout());
}

} // namespace lowp::quantize
