//===- GroupedEinsum.cpp - Grouped einsums in f64 -------------------------===//
//
// A grouped einsum picks elements of the einsum of every row with every group's
// weights. Only those elements are computed, each with that einsum's bound.
//
//===----------------------------------------------------------------------===//

#include "Einsum.h"

#include <map>

using namespace mlir;
using namespace lowp;
using namespace lowp::reference;

namespace {
/// Says which group a row of the result is in.
class RowGroups {
public:
  RowGroups(GroupedEinsumOp op, const Tensor &groups, int64_t count,
            ArrayRef<int64_t> shape)
      : groups(groups), count(count), byId(op.getIds()), masked(op.isMasked()),
        rows(shape[shape.size() - 2]) {
    if (byId || masked)
      return;
    double end = 0;
    for (int64_t group = 0; group < count; ++group)
      ends.push_back(end += std::max(groups.get(group), 0.0));
  }

  /// `row` is a row-major position over all the axes but the last.
  std::optional<int64_t> find(int64_t row) const {
    if (masked)
      return static_cast<double>(row % rows) < groups.get(row / rows)
                 ? std::optional(row / rows)
                 : std::nullopt;
    double group = byId
                       ? groups.get(row)
                       : static_cast<double>(
                             llvm::upper_bound(ends, static_cast<double>(row)) -
                             ends.begin());
    if (group < 0 || group >= static_cast<double>(count))
      return std::nullopt;
    return static_cast<int64_t>(group);
  }

private:
  const Tensor &groups;
  int64_t count;
  bool byId, masked;
  int64_t rows;
  /// Of each contiguous group. Doubles, so that no size makes them wrap.
  std::vector<double> ends;
};
} // namespace

FailureOr<Estimates> reference::evaluateGroupedEinsum(GroupedEinsumOp op,
                                                      ArrayRef<Parts> operands,
                                                      ArrayRef<int64_t> shape,
                                                      const Indices &indices,
                                                      Leeway leeway) {
  ArrayRef<int64_t> x = operands[0][0].getShape(),
                    w = operands[1][0].getShape();
  std::string rows = x.size() == 2 ? "a" : "ab";
  std::string text =
      rows + (op.getWKAxis() == 2 ? "k,gnk->" : "k,gkn->") + rows + "gn";
  FailureOr<Equation> equation =
      Equation::parse(text, {x, w}, [&] { return op.emitOpError(); });
  if (failed(equation))
    return failure();

  // For each group: its places in `indices`, and their indices in that einsum.
  std::map<int64_t, std::pair<Indices, Indices>> members;
  RowGroups groups(op, operands[2][0], w[0], shape);
  int64_t columns = shape.back(),
          slots = shape.size() > x.size() ? shape[1] : 1;
  for (auto [place, index] : llvm::enumerate(indices)) {
    int64_t row = index / columns;
    if (std::optional<int64_t> group = groups.find(row)) {
      auto &[places, products] = members[*group];
      places.push_back(static_cast<int64_t>(place));
      products.push_back((row / slots * w[0] + *group) * columns +
                         index % columns);
    }
  }
  Indices places;
  std::vector<Indices> lists;
  for (auto &[own, products] : llvm::make_second_range(members)) {
    llvm::append_range(places, own);
    lists.push_back(std::move(products));
  }
  FailureOr<Estimates> found = evaluateEinsum(
      {op, operands.take_front(2), *equation, *equation, op.getAccumulate()},
      lists, leeway);
  if (failed(found))
    return failure();

  Estimates result;
  result.values.resize(indices.size());
  if (leeway.withIntervals && !op.getType().getElementType().isInteger()) {
    result.worst.resize(indices.size(), Interval::of(0));
    result.likely = result.worst;
  }
  for (auto [i, place] : llvm::enumerate(places)) {
    result.values[place] = found->values[i];
    if (!result.isExact()) {
      result.worst[place] = found->worst[i];
      result.likely[place] = found->likely[i];
    }
  }
  return result;
}
