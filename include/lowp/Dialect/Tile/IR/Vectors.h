//===- Vectors.h - Writing a CPU's vector code tersely ----------*- C++ -*-===//
//
// A vector has one axis, and may be several registers long.
//
//===----------------------------------------------------------------------===//

#ifndef LOWP_DIALECT_TILE_IR_VECTORS_H
#define LOWP_DIALECT_TILE_IR_VECTORS_H

#include "lowp/Dialect/Tile/IR/Builder.h"

namespace lowp::tile {

/// 0 unless `value` is a vector.
int64_t lanesOf(Expr value);
/// A vector stays as it is.
Expr splat(Expr value, int64_t lanes);
Expr vectorOf(Builder &b, mlir::Type element, llvm::ArrayRef<int64_t> values);
Expr shuffle(Expr vector, llvm::ArrayRef<int64_t> lanes);
Expr takeLanes(Expr vector, int64_t first, int64_t count);
Expr takeLane(Expr vector, int64_t lane);
/// A power of two of scalars, or of like vectors, as one vector.
Expr joinLanes(llvm::ArrayRef<Expr> parts);
/// The same bytes as elements of another width.
Expr reinterpret(Expr vector, mlir::Type element);

/// Memory is aligned only to a byte. With 0 lanes, this loads a scalar.
Expr loadLanes(Expr pointer, mlir::Type element, int64_t lanes = 0);
void storeLanes(Expr value, Expr pointer);
/// Asks for the lines of so many bytes, and never faults.
void prefetch(Expr pointer, int64_t bytes);

/// `lhs * rhs + sum`, rounded once where the CPU has an instruction for that.
Expr accumulate(Expr sum, Expr lhs, Expr rhs);

// The instructions of `CpuInstructions`, which the builder's CPU must have.

/// `indices` are bytes below 16.
Expr lookUpBytes(Expr indices, llvm::ArrayRef<int64_t> table);
/// The low 5 bits of each half of an i32 pick the bits of that half.
Expr lookUpHalves(Expr indices, llvm::ArrayRef<int64_t> table);
// These take their operands as vectors of i32, and the unsigned bytes first.
/// Sums of 16 bits, which must not overflow.
Expr addBytePairs(Expr lhs, Expr rhs);
/// Adds each two such sums in an i32.
Expr addHalfPairs(Expr sums);
Expr accumulateBytes(Expr sum, Expr lhs, Expr rhs);
Expr accumulateHalves(Expr sum, Expr lhs, Expr rhs);

} // namespace lowp::tile

#endif // LOWP_DIALECT_TILE_IR_VECTORS_H
