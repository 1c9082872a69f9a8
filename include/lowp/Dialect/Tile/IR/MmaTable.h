//===- MmaTable.h - Tensor-core instructions, as data -----------*- C++ -*-===//

#ifndef LOWP_DIALECT_TILE_IR_MMATABLE_H
#define LOWP_DIALECT_TILE_IR_MMATABLE_H

#include "lowp/Dialect/Tile/IR/Layout.h"
#include "mlir/IR/Types.h"

namespace lowp::tile {

enum class MmaType : uint8_t { F16, BF16, F32 };

/// One warp's operands: A is [m, k], B is [n, k] and C is [m, n]. Register
/// bases count elements, in the order in which they fill the instruction's
/// 32-bit registers.
struct Fragments {
  Layout a, b, c;
};

struct MmaInstruction {
  llvm::StringRef name;
  MmaType a, b, acc;
  int minSm;
  Fragments fragments;
  /// Takes the registers of A, B and C in a row and returns those of D.
  llvm::StringRef intrinsic;

  int64_t m() const { return fragments.c.shape()[0]; }
  int64_t n() const { return fragments.c.shape()[1]; }
  int64_t k() const { return fragments.a.shape()[1]; }
  bool takes(mlir::Type aType, mlir::Type bType, mlir::Type accType) const;
};

llvm::ArrayRef<MmaInstruction> mmaTable();
/// These return null if no row fits.
const MmaInstruction *lookupMma(llvm::StringRef name);
const MmaInstruction *selectMma(mlir::Type a, mlir::Type b, mlir::Type acc,
                                int sm);

/// One issue of an instruction: the tile registers that form its operands.
struct MmaIssue {
  llvm::SmallVector<int64_t, 8> a, b, c;
};

/// Covers a product of tiles with issues of `instruction`, k outermost so that
/// neighbours are independent. Returns nothing if the layouts do not fit it.
std::optional<std::vector<MmaIssue>>
coverWithMma(const MmaInstruction &instruction, const Layout &a,
             const Layout &b, const Layout &c);

} // namespace lowp::tile

#endif // LOWP_DIALECT_TILE_IR_MMATABLE_H
