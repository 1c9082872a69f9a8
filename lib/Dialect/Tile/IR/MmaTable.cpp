//===- MmaTable.cpp - Tensor-core instructions, as data -------------------===//

#include "lowp/Dialect/Tile/IR/MmaTable.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/Support/MathExtras.h"

#include <array>

using namespace mlir;

namespace lowp::tile {

ArrayRef<MmaInstruction> mmaTable() {
  using enum MmaType;
  // In all three, the low two lane bits step over pairs of columns and the high
  // three over rows.
  static const Bases kQuads = {{0, 2}, {0, 4}, {1, 0}, {2, 0}, {4, 0}};
  static const Fragments kM16N8K16 = {
      /*a=*/{{{0, 1}, {8, 0}, {0, 8}}, kQuads, {}, {1, 1}},
      /*b=*/{{{0, 1}, {0, 8}}, kQuads, {}, {1, 1}},
      /*c=*/{{{0, 1}, {8, 0}}, kQuads, {}, {1, 1}}};
  static const MmaInstruction kTable[] = {
      {"mma.m16n8k16.f16", F16, F16, F32, /*minSm=*/80, kM16N8K16,
       "llvm.nvvm.mma.m16n8k16.row.col.f32.f32"},
      {"mma.m16n8k16.bf16", BF16, BF16, F32, /*minSm=*/80, kM16N8K16,
       "llvm.nvvm.mma.m16n8k16.row.col.bf16"},
  };
  return kTable;
}

static bool isMmaType(MmaType expected, Type type) {
  switch (expected) {
  case MmaType::F16:
    return type.isF16();
  case MmaType::BF16:
    return type.isBF16();
  case MmaType::F32:
    return type.isF32();
  }
  llvm_unreachable("all types are handled");
}

bool MmaInstruction::takes(Type aType, Type bType, Type accType) const {
  return isMmaType(a, aType) && isMmaType(b, bType) && isMmaType(acc, accType);
}

const MmaInstruction *lookupMma(StringRef name) {
  for (const MmaInstruction &row : mmaTable())
    if (row.name == name)
      return &row;
  return nullptr;
}

const MmaInstruction *selectMma(Type a, Type b, Type acc, int sm) {
  for (const MmaInstruction &row : mmaTable())
    if (row.minSm <= sm && row.takes(a, b, acc))
      return &row;
  return nullptr;
}

namespace {

enum MmaAxis : uint8_t { M, N, K };

/// An operand's tile, its fragment, and what its last two axes mean.
struct MmaOperand {
  const Layout &tile, &fragment;
  std::array<MmaAxis, 2> axes;
};

/// For m, n and k, the bit of the tile's coordinate that plays each bit of the
/// instruction's. Zero stands for one that is not decided yet.
class Renumbering {
public:
  explicit Renumbering(const MmaInstruction &instruction)
      : bits{Coord(llvm::Log2_64(instruction.m()), 0),
             Coord(llvm::Log2_64(instruction.n()), 0),
             Coord(llvm::Log2_64(instruction.k()), 0)} {}

  /// The hardware fixes what a lane holds, so lanes decide their bits.
  bool bindLanes(const MmaOperand &operand) {
    unsigned rank = operand.tile.rank();
    for (auto [wanted, held] :
         llvm::zip_equal(operand.fragment.lanes, operand.tile.lanes)) {
      unsigned side = wanted[0] != 0 ? 0 : 1;
      int64_t value = held[rank - 2 + side];
      int64_t &bit = bits[operand.axes[side]][llvm::Log2_64(wanted[side])];
      if (value == 0 || (bit != 0 && bit != value))
        return false;
      bit = value;
    }
    return true;
  }

  /// The other bits lie in registers, where the lowest free ones will do.
  void bindRest() {
    for (Coord &axis : bits)
      for (int64_t &bit : axis)
        for (int64_t free = 1; bit == 0; free *= 2)
          if (!llvm::is_contained(axis, free))
            bit = free;
  }

  int64_t map(MmaAxis axis, int64_t value) const {
    int64_t result = 0;
    for (auto [index, bit] : llvm::enumerate(bits[axis]))
      result |= (value >> index) & 1 ? bit : 0;
    return result;
  }

  bool startsFragment(MmaAxis axis, int64_t value) const {
    return (value & map(axis, -1)) == 0;
  }

  /// Appends the registers of the fragment whose first element is `origin`.
  bool gather(const MmaOperand &operand, const Coord &origin,
              SmallVectorImpl<int64_t> &registers) const {
    for (int64_t i = 0; i < operand.fragment.numRegisters(); ++i) {
      Coord inner = operand.fragment.coordOf(i), coord = origin;
      for (unsigned side : {0, 1})
        coord[coord.size() - 2 + side] += map(operand.axes[side], inner[side]);
      std::optional<int64_t> reg = operand.tile.registerOf(coord);
      if (!reg)
        return false;
      registers.push_back(*reg);
    }
    return true;
  }

private:
  std::array<Coord, 3> bits;
};

} // namespace

/// The element of A, or of B, that meets element `c` of the result at `k`.
static Coord operandCoord(MmaAxis kept, const Coord &c, int64_t k) {
  Coord coord = c;
  coord[c.size() - 2] = c[c.size() - 2 + kept];
  coord.back() = k;
  return coord;
}

std::optional<std::vector<MmaIssue>>
coverWithMma(const MmaInstruction &instruction, const Layout &a,
             const Layout &b, const Layout &c) {
  unsigned rank = c.rank();
  if (rank < 2 || a.rank() != rank || b.rank() != rank ||
      a.warps.size() != c.warps.size() || b.warps.size() != c.warps.size())
    return std::nullopt;
  int64_t depth = a.shape().back();
  if (a.shape() != operandCoord(M, c.shape(), depth) ||
      b.shape() != operandCoord(N, c.shape(), depth))
    return std::nullopt;
  for (auto [ofA, ofB, ofC] : llvm::zip_equal(a.warps, b.warps, c.warps))
    if (ofA != operandCoord(M, ofC, 0) || ofB != operandCoord(N, ofC, 0))
      return std::nullopt;

  MmaOperand left{a, instruction.fragments.a, {M, K}};
  MmaOperand right{b, instruction.fragments.b, {N, K}};
  MmaOperand result{c, instruction.fragments.c, {M, N}};
  Renumbering numbering(instruction);
  if (!numbering.bindLanes(left) || !numbering.bindLanes(right) ||
      !numbering.bindLanes(result))
    return std::nullopt;
  numbering.bindRest();

  std::vector<MmaIssue> issues;
  for (int64_t k = 0; k < depth; ++k) {
    if (!numbering.startsFragment(K, k))
      continue;
    for (int64_t reg = 0; reg < c.numRegisters(); ++reg) {
      Coord origin = c.coordOf(reg);
      if (!numbering.startsFragment(M, origin[rank - 2]) ||
          !numbering.startsFragment(N, origin[rank - 1]))
        continue;
      MmaIssue &issue = issues.emplace_back();
      if (!numbering.gather(left, operandCoord(M, origin, k), issue.a) ||
          !numbering.gather(right, operandCoord(N, origin, k), issue.b) ||
          !numbering.gather(result, origin, issue.c))
        return std::nullopt;
    }
  }
  return issues;
}

} // namespace lowp::tile
