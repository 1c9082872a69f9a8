//===- UpdateScale.cpp - The kernel that updates delayed scaling ----------===//
//
// A block owns a few whole columns of the history, so one pass both moves the
// rows and finds their peak, and no block needs another's result. It reads
// each element before a barrier and writes it after, so it can work in place.
//
//===----------------------------------------------------------------------===//

#include "../Common/Buffer.h"
#include "../Common/Floats.h"
#include "../Matmul/Operand.h"
#include "../Ops.h"

#include <cfloat>

using namespace mlir;
using namespace lowp::tile;

namespace lowp {

/// Eight f32 fill a sector of memory.
static constexpr int64_t kMostScaleColumns = 8;
static constexpr int64_t kHistoryTileElements = 2048, kMostHistoryWarps = 8;

/// The power of two that covers `size`, up to `most`.
static int64_t coverSize(Expr size, int64_t most) {
  return static_cast<int64_t>(llvm::PowerOf2Ceil(
      std::clamp<int64_t>(size.constant().value_or(most), 1, most)));
}

namespace {
class UpdateKernel {
public:
  UpdateKernel(UpdateScaleOp op, FunctionLowering &lowering)
      : op(op), b(lowering.run()), amax(lowering.buffer(op.getAmax())),
        history(lowering.buffer(op.getHistory())),
        multiplier(lowering.buffer(op.getMultiplier())),
        axes(llvm::to_vector(llvm::seq<int64_t>(amax.rank()))),
        columnAxes(b, amax, axes), columns(b.i64(1)) {
    require(history.sizes[0] > 0, "the history of an update_scale has no rows");
    for (auto [axis, size] : llvm::enumerate(amax.sizes)) {
      size = requireEqual(size, history.sizes[axis + 1],
                          "amax has size {0} along axis " + Twine(axis) +
                              ", but a row of its history has size {1}");
      size = requireEqual(size, multiplier.sizes[axis],
                          "amax has size {0} along axis " + Twine(axis) +
                              ", but its multiplier has size {1}");
      columns = min(columns * size, int64_t{1} << 31);
    }
    require(columns <= INT32_MAX,
            "an update_scale has 2^31 columns or more; split it");
    newHistory =
        lowering.defineUpdate(op->getOpResult(0), /*overwrites=*/true).front();
    newMultiplier =
        lowering.defineUpdate(op->getOpResult(1), /*overwrites=*/true).front();
    scale = lowering.defineResult(op.getScale(), amax.sizes);
  }

  void launch(const Twine &name) {
    int64_t width = coverSize(columns, kMostScaleColumns);
    int64_t height = coverSize(history.sizes[0], kHistoryTileElements / width);
    int64_t warps =
        std::clamp<int64_t>(height * width / kWarpSize, 1, kMostHistoryWarps);
    b.launch(name, warps, ceilDiv(columns, width), [&] {
      Layout layout = Layout::blocked({height, width}, 1, warps);
      Columns own = readColumns(layout.resized(0, 1));
      Expr old = loadOld(multiplier, own.coords, own.mask);
      chooseScales(own, old, b.reduce(Combiner::Max, moveRows(layout), 0));
    });
  }

private:
  /// This block's columns, as tiles of one layout.
  struct Columns {
    Exprs coords;
    Expr mask, newest;

    Exprs inRow(Expr row) const {
      Exprs all = {row};
      all.append(coords);
      return all;
    }
  };

  Expr loadOld(const Buffer &buffer, Coords coords, Expr mask) const {
    return b.load(buffer.pointer,
                  b.broadcast(offsetOf(b, buffer, coords), mask.layout()), mask,
                  b.getF32Type(), 1, /*coherent=*/true);
  }

  Columns readColumns(const Layout &layout) const {
    Expr index = b.iota(layout, 1) + b.blockId() * layout.shape()[1];
    Columns own{Exprs(amax.rank()), index < columns.i32(), {}};
    columnAxes.delinearize(index, own.coords);
    Expr given = loadElements(b, amax, own.coords, own.mask);
    own.newest =
        max(loadOld(history, own.inRow({}), own.mask), absoluteOf(given));
    return own;
  }

  Expr number(double value) const { return b.real(b.getF32Type(), value); }
  Expr positiveOrZero(Expr x) const { return select(x > 0, x, number(0)); }

  /// Returns the peak of the old rows, but the first, that each element saw.
  Expr moveRows(const Layout &layout) const {
    Columns own = readColumns(layout);
    Expr isIdle = equal(own.newest, 0), length = history.sizes[0].i32();
    int64_t height = layout.shape()[0];
    auto moveTile = [&](Expr trip, Exprs peaks) {
      Expr row = b.iota(layout, 0) + trip * height;
      Expr from = select(isIdle, row, row + 1);
      Expr inRange = own.mask & (row < length), isLast = equal(row, length - 1);
      Expr old =
          loadOld(history, own.inRow(from), inRange & (isIdle | ~isLast));
      BarrierOp::create(b);
      Expr moved =
          select(equal(row, 0), number(0), select(isLast, own.newest, old));
      storeElements(b, newHistory, own.inRow(row), inRange,
                    select(isIdle, old, moved));
      return Exprs{max(peaks[0], positiveOrZero(old))};
    };
    return b.loop(b.i32(0), ceilDiv(history.sizes[0], height).i32(),
                  b.broadcast(number(0), layout), moveTile)[0];
  }

  void chooseScales(const Columns &own, Expr old, Expr older) {
    Expr peak = op.getMostRecent() ? own.newest
                                   : max(older, positiveOrZero(own.newest));
    Expr quotient = number(op.getLimit().convertToDouble()) / peak;
    Expr chosen =
        select(notEqual(own.newest, 0) & (peak > 0) & (peak <= number(FLT_MAX)),
               min(max(quotient, number(FLT_MIN)), number(FLT_MAX)), old);
    storeElements(b, newMultiplier, own.coords, own.mask, chosen);
    storeElements(b, scale, own.coords, own.mask, number(1) / chosen);
  }

  UpdateScaleOp op;
  Builder &b;
  Buffer amax, history, multiplier, newHistory, newMultiplier, scale;
  SmallVector<int64_t> axes;
  matmul::Axes columnAxes;
  /// A host value.
  Expr columns;
};
} // namespace

LogicalResult lower(UpdateScaleOp op, FunctionLowering &lowering) {
  UpdateKernel(op, lowering).launch(lowering.kernelName("update_scale"));
  return success();
}

} // namespace lowp
