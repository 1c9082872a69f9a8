//===- Core.h - What one core does for a whole block ------------*- C++ -*-===//
//
// A tile is either a buffer in scratch or a formula. Each op that needs memory
// (a load, a store, a reduction, a product) becomes one loop over chunks, which
// works out the formulas that it reads. So chains of elementwise ops fuse, and
// offsets and masks are never stored: where they are regular, a chunk takes
// one scalar test and one vector access.
//
//===----------------------------------------------------------------------===//

#ifndef LOWP_LIB_CONVERSION_TILETOVECTOR_CORE_H
#define LOWP_LIB_CONVERSION_TILETOVECTOR_CORE_H

#include "Chunk.h"

#include "mlir/IR/IRMapping.h"

#include <map>

namespace lowp::tile {

/// Of a tile in registers or in shared memory.
Coord shapeOf(mlir::Value tile);

bool computesElementwise(mlir::Operation *op);

/// Whether the op's result can be a formula.
bool isFormula(mlir::Operation *op);

/// The formulas that are cheaper to store than to work out at each use.
llvm::DenseSet<mlir::Value> chooseStored(mlir::func::FuncOp kernel);

class Core {
public:
  Core(Builder &b, mlir::Value scratch) : b(b), scratch(b(scratch)) {}

  Builder &b;
  /// From the scalars and vectors of the old kernel to the new one's.
  mlir::IRMapping scalars;
  /// The first word of it tells of a trap.
  Expr scratch;
  llvm::DenseMap<mlir::Value, TileBuffer> buffers;

  /// The lanes of a loop that computes.
  int64_t width() const { return 2 * b.cpu->lanes; }

  //===--------------------------------------------------------------------===//
  // Scratch
  //===--------------------------------------------------------------------===//

  Expr reserve(int64_t bytes);
  TileBuffer allocate(mlir::Type element, llvm::ArrayRef<int64_t> shape);
  /// With room for the lanes that a read may take past a buffer's end.
  int64_t scratchBytes() const { return used + 1024; }

  /// Writes the part `shape` of a tile.
  void copy(mlir::Value tile, llvm::ArrayRef<int64_t> shape,
            const TileBuffer &target);
  /// The tile's buffer, or a new one for a formula.
  TileBuffer inMemory(mlir::Value tile);

  //===--------------------------------------------------------------------===//
  // Formulas
  //===--------------------------------------------------------------------===//

  /// The tile's shape, with 1 for the axes along which it does not change.
  Coord varyingShape(mlir::Value tile);
  /// The same for several tiles of one shape, of which some may be null.
  Coord varyingShape(llvm::ArrayRef<mlir::Value> tiles);

  /// A scalar, if that is sure to stand for all lanes.
  Expr evaluate(mlir::Value tile, Chunk chunk);

  /// How an integer changes over a chunk, if no lane wraps: each bit of a lane
  /// adds its step, times `scale` unless that is null.
  struct Slope {
    bool isFlat() const { return isZero(steps); }

    Coord steps;
    Expr scale;
    /// Of the value in lane 0.
    int64_t alignment = 1;
  };
  std::optional<Slope> slopeOf(mlir::Value tile, Chunk chunk);

  /// Scalars for a mask, which may be null. `any` may be true where no lane is.
  struct Coverage {
    Expr all, any;
  };
  Coverage coverageOf(mlir::Value mask, const Chunk &chunk);

  //===--------------------------------------------------------------------===//
  // Control flow. Formulas are remembered only within one of these.
  //===--------------------------------------------------------------------===//

  void inScope(llvm::function_ref<void()> body);
  void forEachChunk(const Chunk &first, llvm::ArrayRef<Digit> digits,
                    llvm::function_ref<void(const Chunk &)> body);
  void forEachChunk(llvm::ArrayRef<int64_t> shape, const Bases &lanes,
                    llvm::function_ref<void(const Chunk &)> body);
  Exprs loop(Expr count, llvm::ArrayRef<Expr> initial,
             llvm::function_ref<Exprs(Expr, Exprs)> body);
  void when(Expr condition, llvm::function_ref<void()> then,
            llvm::function_ref<void()> otherwise = nullptr);

private:
  using Key = std::vector<int64_t>;
  /// Also drops what the tile does not depend on from `chunk`.
  Key keyOf(mlir::Value tile, Chunk &chunk);
  /// If `tile` only rearranges another, that one and the chunk of it.
  std::optional<std::pair<mlir::Value, Chunk>> sourceOf(mlir::Value tile,
                                                        Chunk chunk);
  Expr compute(mlir::Operation *op, unsigned result, const Chunk &chunk);
  std::optional<Slope> findSlope(mlir::Operation *op, const Chunk &chunk);

  int64_t used = 64;
  llvm::DenseMap<mlir::Value, Coord> varyingShapes;
  std::map<Key, Expr> values;
  std::map<Key, std::optional<Slope>> slopes;
};

void lower(Core &core, LoadOp op);
void lower(Core &core, StoreOp op);
void lower(Core &core, AtomicOp op);
void lower(Core &core, ReduceOp op);
void lower(Core &core, ProductOp op);

/// Combines the lanes that differ only in the given bit of their number.
Expr foldLanes(Combiner combiner, Expr values, int64_t bit);

} // namespace lowp::tile

#endif // LOWP_LIB_CONVERSION_TILETOVECTOR_CORE_H
