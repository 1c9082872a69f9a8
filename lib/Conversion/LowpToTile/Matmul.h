//===- Matmul.h - The parts of a matmul's lowering --------------*- C++ -*-===//
//
// The kernel computes the transposed product, W times X transposed. Weights are
// then the 16-row operand of an MMA and rows of x the 8-column one, so M <= 8
// takes half the MMAs, and any M can use the same fragments of weights. Those
// are packed ahead of time in the order in which lanes consume them.
//
// Tiles have three axes: which warp along k, then n or m, then k or m.
//
//===----------------------------------------------------------------------===//

#ifndef LOWP_CONVERSION_LOWPTOTILE_MATMUL_H
#define LOWP_CONVERSION_LOWPTOTILE_MATMUL_H

#include "lowp/Conversion/LowpToTile/Lowering.h"
#include "lowp/Dialect/Plan/IR/Schedule.h"
#include "lowp/Dialect/Tile/IR/MmaTable.h"

namespace lowp::matmul {

using plan::Mnk;
using tile::Builder;
using tile::Expr;
using tile::Exprs;
using tile::Layout;
using tile::MemoryLayout;

//===----------------------------------------------------------------------===//
// MatmulLayouts.cpp
//===----------------------------------------------------------------------===//

/// One MMA's worth of x, and one record's worth of weights, for each warp.
/// `resized` makes larger tiles of them.
struct OperandLayouts {
  OperandLayouts(const tile::MmaInstruction &instruction, const Mnk &warps);
  Layout w, x, sums;
};

/// The order of one record of codes: [1, n, k], with no strides yet.
MemoryLayout recordLayout(const tile::MmaInstruction &instruction,
                          int64_t codeBits);

/// How a block copies a tile whose last axis is contiguous, 16 bytes at a time.
Layout copyLayout(llvm::ArrayRef<int64_t> shape, int64_t elementBits,
                  int64_t warps);

/// Several axes that a matmul treats as one, outermost first.
struct Axes {
  Axes(Builder &b, const Buffer &buffer, llvm::ArrayRef<int64_t> axes);

  /// Sets these axes' entries of `coords` from an i32 index over all of them.
  void delinearize(Expr index, Exprs &coords) const;
  Expr linearize(Coords coords) const;

  llvm::ArrayRef<int64_t> axes;
  /// `sizes` are i32 and at least 1, to divide by; `total` is their true i64
  /// product, or 2^31 if that is less.
  Exprs sizes;
  Expr total;
};

//===----------------------------------------------------------------------===//
// PackWeights.cpp
//===----------------------------------------------------------------------===//

/// One kind of parameter: `kRecordRows` of them, from this byte of a record.
struct Field {
  mlir::Type type;
  int64_t start;
};

/// What all of a matmul's schedules agree on about its packed weights:
///
///     codes:       [batch][k / 64][n / 32]  records of 32 x 64 codes
///     parameters:  [batch][group][n / 32]   32 scales, 32 pivots, 32 shifts
///
/// So a tile's step is a few long runs whatever its width. N and K are padded
/// to whole tiles of every schedule, with scales of 0.
struct Packing {
  Packing(const plan::WeightFormat &format,
          const tile::MmaInstruction &instruction,
          llvm::ArrayRef<plan::ScheduleAttr> schedules);

  /// Names everything that decides where a byte lies.
  std::string tag() const;
  /// Of one field in rows of records, as [1, n, group], with no strides yet.
  MemoryLayout fieldLayout(const Field &field) const;

  plan::WeightFormat format;
  const tile::MmaInstruction &instruction;
  MemoryLayout record;
  int64_t nMultiple = 1, kMultiple = 1;
  /// A field that the format lacks has no type. `shift` is the user's zero
  /// point or offset, kept where it leaves a residual.
  Field scale, pivot, shift;
};

/// Packed weights in one host region. Sizes are i64, and in bytes if so named.
class PackedWeights {
public:
  PackedWeights(Builder &b, const Packing &packing, plan::MatmulOp op,
                const Buffers &parts);

  Expr bytes() const;
  void placeAt(Expr pointer);
  void pack(const std::string &name) const;
  void unpack(const std::string &name) const;

  /// Byte offsets from `codes` and `parameters`. `n` is a multiple of 32 and
  /// `k` of 64, or they are rounded down to one.
  Expr codesAt(Expr batch, Expr n, Expr k) const;
  Expr parametersAt(Expr batch, Expr n, Expr group) const;

  Builder &b;
  const Packing &packing;
  Buffers parts;
  Axes batches, rows;
  int64_t kAxis;
  Expr paddedN, paddedK, groups, codeRowBytes, parameterRowBytes;
  Expr codes, parameters;

private:
  void packCodes(const std::string &name) const;
  void packParameters(const std::string &name) const;
  void unpackParameter(const std::string &name, const Buffer &part,
                       const Field &field, int64_t bias) const;
  /// In elements of the field's type.
  Expr fieldOffset(const Field &field, Expr batch, Expr n, Expr group) const;
  Exprs coordsOf(Expr batch, Expr n, Expr k) const;
  Expr codeBytes() const;

  /// The user's block along each axis; `kWholeAxis` for one block.
  llvm::ArrayRef<int64_t> block;
};

//===----------------------------------------------------------------------===//
// MatmulLoop.cpp and MatmulKernel.cpp
//===----------------------------------------------------------------------===//

/// One call of a matmul, as host values.
struct Call {
  plan::MatmulOp op;
  FunctionLowering &lowering;
  const PackedWeights &w;
  /// x, in rows that are contiguous, start on 16 bytes, lie `rowStride` apart
  /// and may be read to the next multiple of 8 past K, where they hold zeros.
  Buffer x;
  Expr rowStride, k;
  Buffer y;
  Axes batches, ms, ns;
  /// M as an i32 that is never a constant: the main loop needs its branches.
  Expr m;
};

/// Which tile a block is on, as i32: its batch, and its first m and n.
struct TilePlace {
  Expr batch, m, n;
};

/// Inside a kernel: the f32 sums [warps along k, n, m] over steps [begin, end).
Expr emitMainLoop(const Call &call, plan::ScheduleAttr schedule,
                  const TilePlace &place, Expr begin, Expr end);

/// Launches the kernel of one schedule, which serves no M above `maxM` unless
/// that is 0.
void launchMatmul(const Call &call, plan::ScheduleAttr schedule, int64_t maxM);

} // namespace lowp::matmul

#endif // LOWP_CONVERSION_LOWPTOTILE_MATMUL_H
