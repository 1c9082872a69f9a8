//===- Reshape.cpp - Splitting and joining a tensor's axes ----------------===//

#include "../Common/Blocks.h"
#include "../Ops.h"
#include "Views.h"

using namespace mlir;
using namespace lowp::tile;

namespace lowp {

static constexpr int64_t kUncountable = int64_t{1} << 62;

/// The product of some of `sizes`, or `kUncountable` if that is less.
static Expr joinedSize(Builder &b, ArrayRef<Expr> sizes,
                       ArrayRef<int64_t> axes) {
  Expr product = b.i64(1);
  for (auto [index, axis] : llvm::enumerate(axes)) {
    Expr next = product * sizes[axis];
    product = index < 2
                  ? next
                  : select(product <= b.i64(kUncountable) / max(sizes[axis], 1),
                           next, b.i64(kUncountable));
  }
  return product;
}

static Expr requireAxisSize(Expr size, Operation *op) {
  require((size >= 0) & (size <= INT32_MAX),
          op->getName().getStringRef() +
              " has size {0}, but a size must be from 0 to 2^31 - 1",
          {size});
  return size;
}

Exprs coordsBeforeReshape(Builder &b, ArrayRef<Expr> from, ArrayRef<Expr> to,
                          ArrayRef<ReshapeGroup> groups,
                          ArrayRef<Expr> coords) {
  Exprs before(from.size(), b.i32(0));
  for (const ReshapeGroup &group : groups) {
    // An index that spans one axis on either side fits 32 bits.
    bool wide = group.from.size() > 1 && group.to.size() > 1;
    auto cast = [&](Expr value) { return wide ? value.i64() : value.i32(); };
    Expr rest;
    for (int64_t axis : group.to)
      rest = rest ? rest * cast(to[axis]) + cast(coords[axis])
                  : cast(coords[axis]);
    if (!rest)
      continue;
    for (int64_t axis : llvm::reverse(group.from)) {
      Expr size = cast(max(from[axis], 1));
      before[axis] = axis == group.from.front() ? rest : rest % size;
      rest = rest / size;
    }
  }
  return before;
}

/// Axes can be joined in place where each continues the spacing of the next.
static void defineReshaped(FunctionLowering &lowering, Value value,
                           const Buffer &source, ArrayRef<Expr> sizes,
                           ArrayRef<ReshapeGroup> groups) {
  Builder &b = lowering.run();
  Buffer view = source;
  view.sizes.assign(sizes.begin(), sizes.end());
  view.strides.assign(view.rank(), b.i64(0));
  Expr fits = b.i1(true);
  for (const ReshapeGroup &group : groups) {
    Expr stride = b.i64(0), count;
    for (int64_t axis : llvm::reverse(group.from)) {
      Expr size = source.sizes[axis], step = source.strides[axis];
      if (size.constant() == 1)
        continue;
      if (count)
        fits =
            fits & ((size <= 1) | (count <= 1) | equal(step, stride * count));
      stride = count ? select(equal(count, 1), step, stride) : step;
      count = count ? count * size : size;
    }
    for (int64_t axis : llvm::reverse(group.to)) {
      view.strides[axis] = stride;
      stride = stride * sizes[axis];
    }
  }
  defineViewOrCopy(
      lowering, value, view, fits, "reshape",
      "the axes that it joins are evenly spaced",
      [&](Coords coords, Expr mask) {
        return loadValues(
            b, source,
            coordsBeforeReshape(b, source.sizes, sizes, groups, coords), mask);
      });
}

SmallVector<ReshapeGroup> groupsOfReshape(Operation *op) {
  auto expand = dyn_cast<tensor::ExpandShapeOp>(op);
  SmallVector<ReshapeGroup> groups;
  for (const ReassociationIndices &axes :
       expand ? expand.getReassociationIndices()
              : cast<tensor::CollapseShapeOp>(op).getReassociationIndices()) {
    ReshapeGroup group{axes, {std::ssize(groups)}};
    if (expand)
      std::swap(group.from, group.to);
    groups.push_back(group);
  }
  return groups;
}

LogicalResult lower(tensor::ExpandShapeOp op, FunctionLowering &lowering) {
  Builder &b = lowering.run();
  Buffer source = lowering.buffer(op.getSrc());
  Exprs sizes = hostIntegers(op.getMixedOutputShape(), lowering);
  for (Expr size : sizes)
    requireAxisSize(size, op);
  for (auto [from, axes] : llvm::enumerate(op.getReassociationIndices()))
    requireEqual(source.sizes[from], joinedSize(b, sizes, axes),
                 "tensor.expand_shape splits an axis of size {0} into sizes "
                 "that multiply to {1}");
  defineReshaped(lowering, op, source, sizes, groupsOfReshape(op));
  return success();
}

LogicalResult lower(tensor::CollapseShapeOp op, FunctionLowering &lowering) {
  Buffer source = lowering.buffer(op.getSrc());
  Exprs sizes;
  for (const ReassociationIndices &axes : op.getReassociationIndices()) {
    sizes.push_back(joinedSize(lowering.run(), source.sizes, axes));
    require(sizes.back() <= INT32_MAX,
            "tensor.collapse_shape makes an axis of 2^31 elements or more");
  }
  defineReshaped(lowering, op, source, sizes, groupsOfReshape(op));
  return success();
}

static Exprs reshapedSizes(ReshapeOp op, ArrayRef<ReshapeGroup> groups,
                           FunctionLowering &lowering) {
  Builder &b = lowering.run();
  QTensorType type = op.getType();
  ValueRange given = op.getSizes();
  Exprs sizes;
  for (int64_t known : type.getShape()) {
    if (ShapedType::isStatic(known) || given.empty()) {
      sizes.push_back(b.i64(ShapedType::isStatic(known) ? known : 1));
      continue;
    }
    sizes.push_back(requireAxisSize(lowering.scalar(given.front()), op));
    given = given.drop_front();
  }
  for (const ReshapeGroup &group : groups) {
    Expr count =
        joinedSize(b, lowering.buffer(op.getInput()).sizes, group.from);
    require(count < kUncountable, "lowp.reshape has 2^62 elements or more");
    for (int64_t axis : group.to)
      if (type.isDynamicDim(axis) && op.getSizes().empty())
        sizes[axis] =
            requireAxisSize(count / joinedSize(b, sizes, group.to), op);
    requireEqual(count, joinedSize(b, sizes, group.to),
                 "lowp.reshape turns axes of {0} elements into axes of {1}");
  }
  return sizes;
}

/// Renumbers `axes` for a part that has only the axes `kept`.
static SmallVector<int64_t, 2> positionsIn(ArrayRef<int64_t> kept,
                                           ArrayRef<int64_t> axes) {
  SmallVector<int64_t, 2> positions;
  for (auto [position, axis] : llvm::enumerate(kept))
    if (llvm::is_contained(axes, axis))
      positions.push_back(static_cast<int64_t>(position));
  return positions;
}

LogicalResult lower(ReshapeOp op, FunctionLowering &lowering) {
  QTensorType from = op.getInput().getType(), to = op.getType();
  SmallVector<ReshapeGroup> groups = groupReshapeAxes(op);
  Exprs sizes = reshapedSizes(op, groups, lowering);
  for (auto [part, source] :
       llvm::zip_equal(to.getParts(), lowering.buffers(op.getInput()))) {
    SmallVector<ReshapeGroup> own = groups;
    if (part.role == PartRole::Global)
      for (ReshapeGroup &group : own)
        group = {positionsIn(from.getGlobalAxes(), group.from),
                 positionsIn(to.getGlobalAxes(), group.to)};
    defineReshaped(
        lowering, op, source,
        countBlocks(lowering.run(), sizes, getPartBlock(to, part.role)), own);
  }
  return success();
}

} // namespace lowp
