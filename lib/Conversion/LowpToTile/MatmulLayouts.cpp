//===- MatmulLayouts.cpp - Where a matmul's operands live -----------------===//

#include "Matmul.h"

using namespace mlir;

namespace lowp::matmul {

using tile::Bases;
using tile::basesAlong;
using tile::Coord;

/// Gives a fragment its leading axis and a record's worth of rows. The rows are
/// renumbered so that those in one lane are neighbours: the MMA does not care,
/// and the lane can then load their scales and store their sums as vectors.
static Layout withRecordRows(const Layout &fragment) {
  Layout layout{{}, {}, {}, {1, 1, 1}};
  int64_t row = 1;
  auto renumber = [&](const Coord &basis) -> Coord {
    if (basis[0] == 0)
      return {0, 0, basis[1]};
    return {0, std::exchange(row, 2 * row), 0};
  };
  for (const Coord &basis : fragment.registers)
    layout.registers.push_back(renumber(basis));
  for (const Coord &basis :
       basesAlong(2, 0, fragment.shape()[0], plan::kRecordRows))
    layout.registers.push_back(renumber(basis));
  for (const Coord &basis : fragment.lanes)
    layout.lanes.push_back(renumber(basis));
  return layout;
}

OperandLayouts::OperandLayouts(const tile::MmaInstruction &instruction,
                               const Mnk &warps)
    : w(withRecordRows(instruction.fragments.a)), x{{}, {}, {}, {1, 1, 1}},
      sums(withRecordRows(instruction.fragments.c)) {
  for (const Coord &basis : instruction.fragments.b.registers)
    x.registers.push_back({0, basis[0], basis[1]});
  for (const Coord &basis : instruction.fragments.b.lanes)
    x.lanes.push_back({0, basis[0], basis[1]});
  // A lane's neighbouring rows come first, to be stored as one vector.
  llvm::sort(sums.registers, [](const Coord &lhs, const Coord &rhs) {
    return std::pair(lhs[2], lhs[1]) < std::pair(rhs[2], rhs[1]);
  });

  auto addWarpBit = [&](int64_t slice, int64_t n, int64_t m) {
    w.warps.push_back({slice, n, 0});
    x.warps.push_back({slice, m, 0});
    sums.warps.push_back({slice, n, m});
  };
  for (int64_t bit = 1; bit < warps.n; bit *= 2)
    addWarpBit(0, bit * plan::kRecordRows, 0);
  for (int64_t bit = 1; bit < warps.m; bit *= 2)
    addWarpBit(0, 0, bit * instruction.n());
  for (int64_t bit = 1; bit < warps.k; bit *= 2)
    addWarpBit(bit, 0, 0);
}

MemoryLayout recordLayout(const tile::MmaInstruction &instruction,
                          int64_t codeBits) {
  Layout warp =
      OperandLayouts(instruction, {1, 1, 1}).w.resized(2, plan::kRecordDepth);
  Bases offsets = warp.registers;
  // The two codes that decode into one register go in the halves of a word.
  std::rotate(offsets.begin(), offsets.begin() + 1,
              offsets.begin() + llvm::Log2_64(32 / codeBits));
  // After a lane's 16 bytes come the other lanes', so no two share a bank.
  offsets.insert(offsets.begin() +
                     llvm::Log2_64(tile::kMaxVectorBits / codeBits),
                 warp.lanes.begin(), warp.lanes.end());
  return {offsets, {0, 0, 0}};
}

Layout copyLayout(ArrayRef<int64_t> shape, int64_t elementBits, int64_t warps) {
  // Eight lanes cover a cache line. A thread's next copies go to the lines
  // after it, where they share a pointer and a mask, as far as an immediate
  // reaches.
  constexpr int64_t kLineLaneBits = 3, kReachBytes = 2048;
  int64_t vector = tile::kMaxVectorBits / elementBits;
  Layout layout = Layout::blocked(shape, vector, warps);
  Bases order = layout.threads();
  size_t threadBits = order.size();
  order.insert(order.end(), layout.registers.begin() + llvm::Log2_64(vector),
               layout.registers.end());
  layout.registers.resize(llvm::Log2_64(vector));
  while (order.size() > threadBits && order[kLineLaneBits].back() != 0 &&
         order[kLineLaneBits].back() * elementBits < kReachBytes * 8) {
    layout.registers.push_back(order[kLineLaneBits]);
    order.erase(order.begin() + kLineLaneBits);
  }
  ArrayRef<Coord> rest = order;
  layout.lanes = rest.take_front(tile::kLaneBits);
  layout.warps = rest.take_front(threadBits).drop_front(tile::kLaneBits);
  llvm::append_range(layout.registers, rest.drop_front(threadBits));
  return layout;
}

Axes::Axes(Builder &b, const Buffer &buffer, ArrayRef<int64_t> axes)
    : axes(axes), total(b.i64(1)) {
  for (int64_t axis : axes) {
    sizes.push_back(max(buffer.sizes[axis], 1).i32());
    total = total * buffer.sizes[axis];
    if (axes.size() > 1)
      total = min(total, int64_t{1} << 31);
  }
}

void Axes::delinearize(Expr index, Exprs &coords) const {
  for (size_t i = axes.size(); i-- > 0;) {
    coords[axes[i]] = i == 0 ? index : index % sizes[i];
    if (i != 0)
      index = index / sizes[i];
  }
}

Expr Axes::linearize(Coords coords) const {
  Expr index = total.getBuilder().i32(0);
  for (auto [axis, size] : llvm::zip_equal(axes, sizes))
    index = index * size + coords[axis];
  return index;
}

} // namespace lowp::matmul
