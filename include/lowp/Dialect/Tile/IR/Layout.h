//===- Layout.h - Where a tile's elements live ------------------*- C++ -*-===//
//
// A layout lists, for each bit of a location, the coordinate that the bit
// stands for. The element at a location is the XOR of the coordinates of its
// set bits. Take a 4x4 tile held by four lanes with four registers each:
//
//     registers = [[0, 1], [2, 0]]        lanes = [[0, 2], [1, 0]]
//
//            col 0   col 1   col 2   col 3
//     row 0  l0 r0   l0 r1   l1 r0   l1 r1
//     row 1  l2 r0   l2 r1   l3 r0   l3 r1
//     row 2  l0 r2   l0 r3   l1 r2   l1 r3
//     row 3  l2 r2   l2 r3   l3 r2   l3 r3
//
// Register 3 of lane 1 holds [0, 1] ^ [2, 0] ^ [0, 2] = [2, 3]. Bits alone only
// reach powers of two, which we call the layout's extent, so a tile may repeat
// the extent along each axis: `repeats = [1, 7]` makes the tile above 4x28.
//
// Memory is described the same way, by the bits of an offset. With
// `offsets = [[0, 1], [0, 2], [1, 1], [2, 2]]`, row r is stored with its
// columns XORed by r, which is a swizzle. Composing one layout with the inverse
// of another gives every address, vector width and repack in the compiler.
//
//===----------------------------------------------------------------------===//

#ifndef LOWP_DIALECT_TILE_IR_LAYOUT_H
#define LOWP_DIALECT_TILE_IR_LAYOUT_H

#include "llvm/ADT/ArrayRef.h"
#include "llvm/ADT/Hashing.h"
#include "llvm/ADT/SmallVector.h"

#include <optional>
#include <string>
#include <vector>

namespace lowp::tile {

using Coord = llvm::SmallVector<int64_t, 4>;
using Bases = std::vector<Coord>;

constexpr int64_t kLaneBits = 5;
constexpr int64_t kWarpSize = 1 << kLaneBits;
constexpr int64_t kMaxWarps = 32;
/// The most elements of one tile that a thread may hold.
constexpr int64_t kMaxRegisters = 4096;
/// The widest access to global or shared memory.
constexpr int64_t kMaxVectorBits = 128;

/// The coordinate that is `value` on `axis` and zero elsewhere.
Coord along(unsigned rank, unsigned axis, int64_t value);
/// One basis for each power of two in [from, to) on `axis`.
Bases basesAlong(unsigned rank, unsigned axis, int64_t from, int64_t to);
/// The XOR of the bases picked by the bits of `index`.
Coord combine(unsigned rank, llvm::ArrayRef<Coord> bases, uint64_t index);
Coord operator+(const Coord &lhs, llvm::ArrayRef<int64_t> rhs);
bool isZero(llvm::ArrayRef<int64_t> coord);

/// A tile in the registers of one block. Every basis is a distinct single bit,
/// or zero for a lane or warp bit across which the tile is duplicated.
struct Layout {
  Bases registers, lanes, warps;
  Coord repeats;

  /// Runs of `vector` elements of the last axis go to consecutive lanes, then
  /// to warps, last axis first. This is the layout of a coalesced access.
  static Layout blocked(llvm::ArrayRef<int64_t> shape, int64_t vector,
                        int64_t numWarps);

  /// For a CPU, which has no lanes: registers hold the tile in row-major order.
  /// Warps take the low bits of its first axis, up to `numWarps` of them, only
  /// so that it may be larger than a thread's registers.
  static Layout inOrder(llvm::ArrayRef<int64_t> shape, int64_t numWarps = 1);

  unsigned rank() const { return repeats.size(); }
  Coord extent() const;
  Coord shape() const;
  int64_t numRegisters() const;

  /// What thread 0 holds in `reg`. Other threads add their own coordinate.
  Coord coordOf(int64_t reg) const;
  /// The register in which thread 0 holds `coord`, if it does.
  std::optional<int64_t> registerOf(llvm::ArrayRef<int64_t> coord) const;
  /// The lane bases and then the warp bases: one for each bit of a thread id.
  Bases threads() const;

  /// The same placement for a tile of another size along `axis`. Lanes and
  /// warps that fall outside it hold duplicates.
  Layout resized(unsigned axis, int64_t size) const;

  /// What is left of `axis` when each warp has reduced its own part.
  Layout perWarp(unsigned axis) const;

  /// What is left of `axis` when each thread has reduced its own part.
  Layout perThread(unsigned axis) const;

  /// The same placement with the last two axes swapped.
  Layout transposed() const;

  /// Says which invariant is broken, or nothing if the layout is sound.
  std::optional<std::string> defect() const;

  bool operator==(const Layout &) const = default;
};

/// An offset in elements, in two parts. Offsets of coordinates that share no
/// bit combine by XOR of `swizzled` and addition of `strided`.
struct Offset {
  int64_t swizzled = 0, strided = 0;
  int64_t total() const { return swizzled + strided; }
};

/// A tile in memory: an invertible map for one extent, and the distance in
/// elements between the repeats of that extent along each axis.
struct MemoryLayout {
  Bases offsets;
  Coord strides;

  static MemoryLayout rowMajor(llvm::ArrayRef<int64_t> shape);

  /// What bulk copies write and warp groups read, for a tile [1, rows, k]:
  /// boxes of all rows by up to 128 bytes, whose 16-byte pieces are swizzled
  /// over eight rows. `fitsBoxes` must hold.
  static MemoryLayout boxes(llvm::ArrayRef<int64_t> shape, int64_t elementBits);
  static bool fitsBoxes(llvm::ArrayRef<int64_t> shape, int64_t elementBits);

  /// A layout in which `vector` is contiguous and that two accesses can use
  /// with no bank conflict. Each is given by the bases of its lanes, in the
  /// order in which the hardware groups them into wavefronts.
  static MemoryLayout conflictFree(llvm::ArrayRef<int64_t> shape,
                                   int64_t elementBits,
                                   llvm::ArrayRef<Coord> vector,
                                   llvm::ArrayRef<Coord> writeLanes,
                                   llvm::ArrayRef<Coord> readLanes);

  unsigned rank() const { return strides.size(); }
  Coord extent() const;
  Offset offsetOf(llvm::ArrayRef<int64_t> coord) const;
  /// The number of elements from the first of a tile of `shape` to its last.
  int64_t span(llvm::ArrayRef<int64_t> shape) const;

  std::optional<std::string> defect() const;

  bool operator==(const MemoryLayout &) const = default;
};

llvm::hash_code hash_value(const Layout &layout);
llvm::hash_code hash_value(const MemoryLayout &layout);

} // namespace lowp::tile

#endif // LOWP_DIALECT_TILE_IR_LAYOUT_H
