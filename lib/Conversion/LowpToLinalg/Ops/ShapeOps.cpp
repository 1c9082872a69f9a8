//===- ShapeOps.cpp - A shape op becomes one for each part ----------------===//

#include "lowp/Dialect/Lowp/IR/ShapeOps.h"

#include "Ops.h"

#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/Dialect/Utils/IndexingUtils.h"

using namespace mlir;

namespace lowp::to_linalg {

static Scalars sizesOfCodes(Builder &b, Parts parts) {
  return sizesOf(b, parts[PartRole::Codes]);
}

/// Assembles a qtensor of `sizes` from what `build` gives for each part.
static Value
buildParts(Builder &b, QTensorType type, ArrayRef<Scalar> sizes,
           function_ref<Value(Part, ArrayRef<Scalar> partSizes)> build) {
  Parts result(type);
  for (const Part &part : type.getParts())
    result[part.role] = build(part, result.partSizes(part.role, sizes));
  return result.assemble(b);
}

/// Where a qtensor's `axis` is in a part that has it.
static int64_t axisInPart(QTensorType type, PartRole role, int64_t axis) {
  return role == PartRole::Global ? llvm::find(type.getGlobalAxes(), axis) -
                                        type.getGlobalAxes().begin()
                                  : axis;
}

/// The indices of the first code that a part's element at `at` serves.
static Scalars firstCodeOf(Builder &b, QTensorType type, PartRole role,
                           ArrayRef<Scalar> at) {
  Scalars indices;
  for (auto [axis, block] : llvm::enumerate(getPartBlock(type, role)))
    indices.push_back(block > 0 ? at[axisInPart(type, role, axis)] * block
                                : Scalar::index(b, 0));
  return indices;
}

static Scalars toScalars(Builder &b, ArrayRef<int64_t> statics,
                         ValueRange dynamic) {
  Scalars values;
  auto next = dynamic.begin();
  for (int64_t value : statics)
    values.push_back(ShapedType::isDynamic(value) ? Scalar(b, *next++)
                                                  : Scalar::index(b, value));
  return values;
}

Value lower(Builder &b, DimOp op) {
  return sizesOfCodes(b, Parts::of(b, op.getInput()))[op.getAxis()];
}

Value lower(Builder &b, SliceOp op) {
  Parts input = Parts::of(b, op.getInput());
  Scalars offsets = toScalars(b, op.getStaticOffsets(), op.getOffsets());
  Scalars sizes = toScalars(b, op.getStaticSizes(), op.getSizes());
  for (auto [axis, offset, size, whole, block] : llvm::enumerate(
           offsets, sizes, sizesOfCodes(b, input), input.type.getBlock())) {
    require((offset >= 0) & (size >= 0) & (size <= whole - offset),
            "the slice is outside the qtensor along axis " + Twine(axis));
    if (block > 1)
      require((offset / block * block).equals(offset),
              "the slice starts inside a block along axis " + Twine(axis));
  }
  return buildParts(b, op.getType(), sizes, [&](Part part, auto partSizes) {
    // tensor.extract_slice refuses an empty box at the end of an axis.
    Scalars starts = input.partIndices(part.role, offsets);
    return tabulate(b, part.type, partSizes, {}, [&](auto) -> Scalars {
      Scalars at = loopIndices(b, part.type.getRank());
      for (auto [index, start] : llvm::zip_equal(at, starts))
        index = index + start;
      return {elementAt(b, input[part.role], at)};
    })[0];
  });
}

/// Upstream's reshapes do not reach LLVM for every mix of dynamic sizes.
static Value reshapeByCopy(Builder &b, Value tensor, RankedTensorType type,
                           ArrayRef<Scalar> sizes) {
  if (tensor.getType() == type && type.hasStaticShape())
    return tensor;
  Scalars from = sizesOf(b, tensor);
  return tabulate(b, type, sizes, {}, [&](auto) -> Scalars {
    Scalar rest = rowMajorPosition(b, loopIndices(b, type.getRank()), sizes);
    Scalars at(from.size());
    for (auto [index, size] : llvm::reverse(llvm::zip_equal(at, from))) {
      Scalar outer = rest / size;
      index = rest - outer * size;
      rest = outer;
    }
    return {elementAt(b, tensor, at)};
  })[0];
}

Value lower(Builder &b, ReshapeOp op) {
  Parts input = Parts::of(b, op.getInput());
  Scalars from = sizesOfCodes(b, input);
  ArrayRef<int64_t> shape = op.getType().getShape();
  Scalars to;
  auto given = op.getSizes().begin();
  for (int64_t size : shape)
    to.push_back(ShapedType::isStatic(size) ? Scalar::index(b, size)
                 : op.getSizes().empty()    ? Scalar()
                                            : Scalar(b, *given++));
  auto product = [&](ArrayRef<Scalar> sizes, ArrayRef<int64_t> axes) {
    Scalar total = Scalar::index(b, 1);
    for (int64_t axis : axes)
      total = sizes[axis] ? total * sizes[axis] : total;
    return total;
  };
  for (const ReshapeGroup &group : groupReshapeAxes(op)) {
    Scalar count = product(from, group.from);
    for (int64_t axis : group.to) {
      if (!to[axis])
        to[axis] = count / product(to, group.to);
      require(to[axis] >= 0, "a size of the reshape is negative");
    }
    require(product(to, group.to).equals(count),
            "the reshape changes the number of elements");
  }
  return buildParts(b, op.getType(), to, [&](Part part, auto partSizes) {
    return reshapeByCopy(b, input[part.role], part.type, partSizes);
  });
}

Value lower(Builder &b, TransposeOp op) {
  Parts input = Parts::of(b, op.getInput());
  SmallVector<Scalar> sizes = applyPermutation(
      ArrayRef<Scalar>(sizesOfCodes(b, input)), op.getPermutation());
  return buildParts(b, op.getType(), sizes, [&](Part part, auto partSizes) {
    SmallVector<int64_t> order, block = getPartBlock(input.type, part.role);
    for (int64_t axis : op.getPermutation())
      if (block[axis] != kAbsentAxis)
        order.push_back(axisInPart(input.type, part.role, axis));
    if (llvm::is_sorted(order))
      return input[part.role];
    return Value(
        linalg::TransposeOp::create(b, input[part.role],
                                    emptyTensor(b, part.type, partSizes), order)
            ->getResult(0));
  });
}

/// The same values in `type`, whose blocks divide those of `input`.
static Value repeatScales(Builder &b, Parts input, QTensorType type) {
  Scalars sizes = sizesOfCodes(b, input);
  return buildParts(b, type, sizes, [&](Part part, auto partSizes) -> Value {
    if (getPartBlock(type, part.role) == getPartBlock(input.type, part.role))
      return input[part.role];
    return tabulate(b, part.type, partSizes, {}, [&](auto) -> Scalars {
      Scalars code =
          firstCodeOf(b, type, part.role, loopIndices(b, partSizes.size()));
      return {
          elementAt(b, input[part.role], input.partIndices(part.role, code))};
    })[0];
  });
}

Value lower(Builder &b, ConcatOp op) {
  QTensorType type = op.getType();
  int64_t joined = op.getAxis(), block = type.getBlock()[joined];
  SmallVector<Parts> inputs;
  Scalars sizes;
  for (Value qtensor : op.getInputs()) {
    Parts input = Parts::of(b, qtensor);
    Scalars own = sizesOfCodes(b, input);
    if (inputs.empty()) {
      sizes = own;
    } else {
      require((sizes[joined] / block * block).equals(sizes[joined]),
              "an input of the concat ends inside a block");
      own[joined] = sizes[joined] = sizes[joined] + own[joined];
      for (auto [axis, size, expected] : llvm::enumerate(own, sizes))
        require(size.equals(expected),
                "the inputs of the concat differ in size along axis " +
                    Twine(axis));
    }
    inputs.push_back(Parts::of(
        b, repeatScales(b, input, type.withShape(input.type.getShape()))));
  }
  for (auto [axis, size, written] : llvm::enumerate(sizes, type.getShape()))
    if (ShapedType::isStatic(written))
      require(size.equals(written),
              "the concat does not have its result's size along axis " +
                  Twine(axis));
  return buildParts(b, type, sizes, [&](Part part, auto) -> Value {
    SmallVector<Value> pieces = llvm::map_to_vector(
        inputs, [&](Parts &input) { return input[part.role]; });
    Value whole = tensor::ConcatOp::create(
        b, axisInPart(type, part.role, joined), pieces);
    return b.createOrFold<tensor::CastOp>(part.type, whole);
  });
}

Value lower(Builder &b, GatherOp op) {
  Parts input = Parts::of(b, op.getInput());
  QTensorType type = op.getType();
  int64_t axis = op.getAxis();
  Scalars sizes = sizesOfCodes(b, input), picks = sizesOf(b, op.getIndices());
  Scalar available = sizes[axis], isPossible = available > 0;
  for (Scalar count : picks)
    isPossible = isPossible | count.equals(0);
  require(isPossible, "the gather picks from an empty axis");
  sizes.insert(sizes.erase(sizes.begin() + axis), picks.begin(), picks.end());

  return buildParts(b, type, sizes, [&](Part part, auto partSizes) -> Value {
    return tabulate(b, part.type, partSizes, {}, [&](auto) -> Scalars {
      Scalars code =
          firstCodeOf(b, type, part.role, loopIndices(b, partSizes.size()));
      Scalar picked = available.like(0);
      if (getPartBlock(input.type, part.role)[axis] == 1)
        picked = elementAt(b, op.getIndices(),
                           ArrayRef(code).slice(axis, picks.size()))
                     .to(b.getIndexType())
                     .clamp(0, available - 1);
      auto *first = code.begin() + axis;
      code.insert(code.erase(first, first + picks.size()), picked);
      return {
          elementAt(b, input[part.role], input.partIndices(part.role, code))};
    })[0];
  });
}

} // namespace lowp::to_linalg
