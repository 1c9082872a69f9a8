//===- ReshapeOp.cpp - Which reshapes keep the blocks of a qtensor --------===//

#include "lowp/Dialect/Lowp/IR/ShapeOps.h"

#include "Shared.h"
#include "Show.h"

using namespace mlir;
using namespace lowp;

/// Takes the shortest run of axes from the front of each list such that their
/// static sizes have the same product, if there is one.
static std::optional<ReshapeGroup> takeStaticGroup(ReshapeGroup &rest,
                                                   ArrayRef<int64_t> from,
                                                   ArrayRef<int64_t> to) {
  size_t taken = 0, given = 0;
  int64_t lhs = 1, rhs = 1;
  if (!rest.from.empty() && from[rest.from.front()] == 1)
    taken = 1;
  else if (!rest.to.empty() && to[rest.to.front()] == 1)
    given = 1;
  while (taken + given == 0 || lhs != rhs) {
    bool left = lhs <= rhs;
    ArrayRef<int64_t> axes = left ? rest.from : rest.to;
    size_t &next = left ? taken : given;
    // Neither a dynamic size nor 0 tells where a group ends.
    int64_t size = next < axes.size() ? (left ? from : to)[axes[next++]] : 0;
    if (size <= 0)
      return std::nullopt;
    (left ? lhs : rhs) *= size;
  }
  auto take = [](SmallVectorImpl<int64_t> &axes, size_t count) {
    SmallVector<int64_t, 2> front(axes.begin(), axes.begin() + count);
    axes.erase(axes.begin(), axes.begin() + count);
    llvm::sort(front);
    return front;
  };
  return ReshapeGroup{take(rest.from, taken), take(rest.to, given)};
}

static int64_t countDynamic(ArrayRef<int64_t> shape, ArrayRef<int64_t> axes) {
  return llvm::count_if(
      axes, [&](int64_t axis) { return ShapedType::isDynamic(shape[axis]); });
}

static SmallVector<ReshapeGroup> groupAxes(ReshapeOp op, bool pairDynamic) {
  ArrayRef<int64_t> from = op.getInput().getType().getShape();
  ArrayRef<int64_t> to = op.getType().getShape();
  auto backwards = [](ArrayRef<int64_t> shape) {
    return llvm::to_vector<2>(llvm::reverse(llvm::seq(std::ssize(shape))));
  };
  auto keepsFront = [](ArrayRef<int64_t> shape, ArrayRef<int64_t> axes) {
    return countDynamic(shape, axes) > 1 &&
           ShapedType::isDynamic(shape[axes.front()]);
  };
  ReshapeGroup rest = {backwards(from), backwards(to)};
  SmallVector<ReshapeGroup> groups, trailing;
  while (true) {
    if (auto group = takeStaticGroup(rest, from, to)) {
      trailing.push_back(*group);
    } else if (pairDynamic && keepsFront(from, rest.from) &&
               keepsFront(to, rest.to)) {
      trailing.push_back({{rest.from.front()}, {rest.to.front()}});
      rest.from.erase(rest.from.begin());
      rest.to.erase(rest.to.begin());
    } else {
      break;
    }
  }
  llvm::sort(rest.from);
  llvm::sort(rest.to);
  while (auto group = takeStaticGroup(rest, from, to))
    groups.push_back(*group);
  if (!rest.from.empty() || !rest.to.empty())
    groups.push_back(rest);
  llvm::append_range(groups, llvm::reverse(trailing));
  return groups;
}

/// Reads the row-major index over some axes as digits, least significant first.
/// Each is a radix, and whether elements that differ only in it share a block.
/// Equal digits mean equal blocks, so neighbours of one kind are merged, and
/// the last radix, which the element count implies, is 0.
using BlockDigits = SmallVector<std::pair<int64_t, bool>>;

/// Fails where an inner axis is ragged or of unknown size.
static std::optional<BlockDigits> getBlockDigits(ArrayRef<int64_t> shape,
                                                 ArrayRef<int64_t> blocks,
                                                 ArrayRef<int64_t> axes) {
  BlockDigits digits;
  auto append = [&](int64_t radix, bool shared) {
    if (digits.empty() || digits.back().second != shared)
      digits.push_back({radix, shared});
    else if (llvm::MulOverflow(digits.back().first, radix, digits.back().first))
      digits.back().first = 0;
  };
  for (int64_t axis : llvm::reverse(axes)) {
    int64_t size = std::max<int64_t>(shape[axis], 0), block = blocks[axis];
    if (size == 1)
      continue;
    if (block == QTensorType::kWholeAxis || block == kAbsentAxis ||
        (size > 0 && size <= block)) {
      append(size, true);
      continue;
    }
    if (block > 1 && axis != axes.front() && (size == 0 || size % block != 0))
      return std::nullopt;
    if (block > 1)
      append(block, true);
    append(size / block, false);
  }
  if (digits.empty())
    return digits;
  digits.back().first = 0;
  if (llvm::is_contained(llvm::make_first_range(ArrayRef(digits).drop_back()),
                         0))
    return std::nullopt;
  return digits;
}

static bool keepsBlocks(ReshapeOp op, PartRole role,
                        const ReshapeGroup &group) {
  QTensorType from = op.getInput().getType(), to = op.getType();
  SmallVector<int64_t> fromBlock = getPartBlock(from, role);
  SmallVector<int64_t> toBlock = getPartBlock(to, role);
  if (group.from.empty() || group.to.empty() ||
      (group.from.size() == 1 && group.to.size() == 1 &&
       fromBlock[group.from[0]] == toBlock[group.to[0]]))
    return true;
  auto digits = getBlockDigits(from.getShape(), fromBlock, group.from);
  return digits && digits == getBlockDigits(to.getShape(), toBlock, group.to);
}

SmallVector<ReshapeGroup> lowp::groupReshapeAxes(ReshapeOp op) {
  SmallVector<ReshapeGroup> loose = groupAxes(op, /*pairDynamic=*/false);
  if (!op.getSizes().empty() &&
      llvm::all_of(loose, [&](const ReshapeGroup &group) {
        return keepsBlocks(op, PartRole::Scale, group) &&
               keepsBlocks(op, PartRole::Global, group);
      }))
    return loose;
  return groupAxes(op, /*pairDynamic=*/true);
}

static LogicalResult verifyReshapedBlocks(ReshapeOp op, PartRole role,
                                          const ReshapeGroup &group) {
  if (keepsBlocks(op, role, group))
    return success();
  return op.emitOpError()
         << "changes which elements share a "
         << (role == PartRole::Global ? "global scale" : "scale")
         << " when it turns axes " << showShape(group.from) << " into axes "
         << showShape(group.to) << " (reshape_c4); choose "
         << (role == PartRole::Global ? "global axes" : "block sizes")
         << " that cover the same elements, with inner axes static and not "
            "ragged, or dequantize first";
}

LogicalResult ReshapeOp::verify() {
  ArrayRef<int64_t> from = getInput().getType().getShape();
  ArrayRef<int64_t> to = getType().getShape();
  int64_t dynamic = llvm::count_if(to, ShapedType::isDynamic);
  if (!getSizes().empty() && std::ssize(getSizes()) != dynamic)
    return emitOpError() << "has " << getSizes().size() << " sizes for "
                         << dynamic
                         << " dynamic axes (reshape_c2); give one for each";
  if (!haveSameElements(getInput().getType(), getType()))
    return emitOpError() << "changes the element types of the parts "
                            "(reshape_c3); change only the sizes, 'block' and "
                            "'global_axes'";
  auto staticProduct = [](ArrayRef<int64_t> shape, ArrayRef<int64_t> axes) {
    int64_t product = 1;
    for (int64_t axis : axes)
      product *= ShapedType::isDynamic(shape[axis]) ? 1 : shape[axis];
    return product;
  };
  for (const ReshapeGroup &group : groupReshapeAxes(*this)) {
    int64_t lhs = staticProduct(from, group.from);
    int64_t rhs = staticProduct(to, group.to);
    int64_t unknown = countDynamic(to, group.to);
    if (countDynamic(from, group.from) == 0 && lhs != rhs &&
        (unknown == 0 || rhs == 0 || lhs % rhs != 0))
      return emitOpError() << "cannot hold the elements of the shape "
                           << showShape(from) << " in the shape "
                           << showShape(to)
                           << " (reshape_c1); keep the product of the sizes";
    if (getSizes().empty() && unknown > (rhs == 0 ? 0 : 1))
      return emitOpError() << "cannot tell the dynamic sizes of axes "
                           << showShape(group.to)
                           << " from the input (reshape_c2); give them all, as "
                              "in sizes(%a, %b)";
    for (PartRole role : {PartRole::Scale, PartRole::Global})
      if (failed(verifyReshapedBlocks(*this, role, group)))
        return failure();
  }
  return success();
}

OpFoldResult ReshapeOp::fold(FoldAdaptor) {
  if (!getSizes().empty())
    return {};
  if (getInput().getType() == getType())
    return getInput();
  auto earlier = getInput().getDefiningOp<ReshapeOp>();
  if (earlier && earlier.getInput().getType() == getType() &&
      llvm::count_if(getType().getShape(), ShapedType::isDynamic) <= 1)
    return earlier.getInput();
  return {};
}
