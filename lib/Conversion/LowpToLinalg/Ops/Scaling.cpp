//===- Scaling.cpp - The update of delayed scaling ------------------------===//

#include "Ops.h"

#include <cfloat>

using namespace mlir;

namespace lowp::to_linalg {

/// The largest of `newest` and the rows after the first, with a NaN taken as 0.
static Value findPeaks(Builder &b, Value history, Value newest) {
  auto orZero = [](Scalar x) { return x.unless(x.isNaN(), 0); };
  Value start =
      tabulate(b, newest.getType(), sizesOf(b, newest), newest,
               [&](ArrayRef<Scalar> x) { return Scalars{orZero(x[0])}; })[0];
  unsigned rank = getTensorShape(history.getType()).size();
  AffineMap all = b.getMultiDimIdentityMap(rank);
  return buildGeneric(
      b, history, start, {all, all.dropResult(0)}, [&](ArrayRef<Scalar> x) {
        Scalar isPending = loopIndices(b, 1)[0].equals(0);
        return Scalars{x[1].max(orZero(x[0]).unless(isPending, 0))};
      })[0];
}

static Value rotateRows(Builder &b, Value history, Value newest) {
  Scalars sizes = sizesOf(b, history);
  Scalar last = sizes[0] - 1;
  return tabulate(
      b, history.getType(), sizes, history, [&](ArrayRef<Scalar> x) {
        Scalars at = loopIndices(b, std::ssize(sizes));
        Scalar row = at[0],
               own = elementAt(b, newest, ArrayRef(at).drop_front());
        at[0] = (row + 1).min(last);
        Scalar moved = elementAt(b, history, at).unless(row.equals(last), own);
        return Scalars{
            moved.unless(row.equals(0), 0).unless(own.equals(0), x[0])};
      })[0];
}

SmallVector<Value> lower(Builder &b, UpdateScaleOp op) {
  Value history = op.getHistory();
  Scalars rows = sizesOf(b, history), sizes = sizesOf(b, op.getAmax());
  require(rows[0] > 0, "the history has no rows");
  for (auto [size, ofHistory, ofMultiplier] : llvm::zip_equal(
           sizes, llvm::drop_begin(rows), sizesOf(b, op.getMultiplier())))
    require(size.equals(ofHistory) & size.equals(ofMultiplier),
            "amax, multiplier and a row of the history differ in size");

  Type type = op.getAmax().getType();
  Value newest =
      tabulate(b, type, sizes, op.getAmax(), [&](ArrayRef<Scalar> x) {
        Scalars at = loopIndices(b, std::ssize(sizes));
        at.insert(at.begin(), Scalar::index(b, 0));
        return Scalars{elementAt(b, history, at).max(x[0].abs())};
      })[0];
  Value peaks = op.getMostRecent() ? newest : findPeaks(b, history, newest);
  auto choose = [&](ArrayRef<Scalar> x) {
    Scalar old = x[0], peak = x[2];
    Scalar limit = old.like(op.getLimit().convertToDouble());
    Scalar multiplier = old.unless((peak > 0) & peak.isFinite(),
                                   (limit / peak).clamp(FLT_MIN, FLT_MAX))
                            .unless(x[1].equals(0), old);
    return Scalars{multiplier, old.like(1) / multiplier};
  };
  ValueRange chosen = tabulate(b, {type, type}, sizes,
                               {op.getMultiplier(), newest, peaks}, choose);
  return {rotateRows(b, history, newest), chosen[0], chosen[1]};
}

} // namespace lowp::to_linalg
