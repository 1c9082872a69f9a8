//===- BoxPlan.h - What a block of threads takes, and how -------*- C++ -*-===//
//
// Each side of a box has a power of two of positions, so a layout is a way to
// deal out the bits of a position to registers, lanes and warps. For MXFP8 from
// bf16 rows of 4096, the box is one row, and its twelve bits go:
//
//                         registers    lanes    warps
//     floats              0-2, 8-9     3-7      10-11     8 elements a load
//     codes               0-3, 9       4-8      10-11     16 elements a store
//
// Both accesses are 128 bits and coalesced, and shared memory lies between. A
// block of 32 is bits 0-4, so its maximum takes one shuffle. Blocks that run
// across the runs of codes get a third layout, with their bits in registers.
//
// An axis of these layouts is a run of bits that all of them treat alike, so a
// block of the format is a set of axes.
//
//===----------------------------------------------------------------------===//

#ifndef LOWP_LIB_CONVERSION_LOWPTOTILE_QUANTIZE_BOXPLAN_H
#define LOWP_LIB_CONVERSION_LOWPTOTILE_QUANTIZE_BOXPLAN_H

#include "../Common/Blocks.h"

#include "lowp/Dialect/Plan/IR/BoxNeeds.h"

namespace lowp::quantize {

using tile::Layout;

using plan::BoxUse;

struct BoxRequest : plan::BoxNeeds {
  BoxRequest(Exprs sizes, llvm::ArrayRef<BoxUse> uses, bool wholeBlocks = false,
             int64_t vector = 1);

  /// The elements of this width in one access to a thread's `vector`.
  int64_t floatRun(int64_t bits) const {
    return std::min(vector, tile::kMaxVectorBits / bits);
  }

  Exprs sizes;
  /// The elements in one access to the floats. Above 1, `hasVectors` must hold
  /// of every buffer that has the tensor's shape.
  int64_t vector;
};

struct Side {
  int64_t bits = 0;
  /// Blocks of this length, unless it is 0, are padded to a power of two.
  int64_t period = 0;
  /// Whether the first box holds all of the axis.
  bool covers = false;

  /// The elements that `2^bit` positions stand for.
  int64_t span(int64_t bit) const;
  int64_t length() const { return span(bits); }
};

/// Bits `[low, high)` of the position along an axis of the tensor.
struct Segment {
  unsigned axis;
  int64_t low, high;
};

struct BoxPlan {
  explicit BoxPlan(const BoxRequest &request);

  /// How many low bits of a position on `axis` never change its block.
  int64_t bitsWithin(const BoxRequest &request, unsigned axis,
                     int64_t length) const;

  struct UseLayouts {
    Layout compute, codes;
  };

  llvm::SmallVector<Side> sides;
  /// One for each axis of the layouts.
  llvm::SmallVector<Segment> segments;
  Layout floats;
  llvm::SmallVector<UseLayouts, 2> uses;
};

} // namespace lowp::quantize

#endif // LOWP_LIB_CONVERSION_LOWPTOTILE_QUANTIZE_BOXPLAN_H
