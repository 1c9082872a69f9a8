//===- Tensor.cpp - The rules for a caller's buffers ----------------------===//

#include "Tensor.h"

#include "Driver.h"
#include "Error.h"

#include <algorithm>
#include <cstdlib>
#include <numeric>
#include <string_view>

using namespace lowp::runtime;

/// Kernels index an axis with 32 bits.
constexpr int64_t kMaxAxisSize = (int64_t{1} << 31) - 1;

/// No device holds this many elements, and below it no offset in bits can
/// overflow 64.
constexpr int64_t kMaxExtent = int64_t{1} << 48;

std::ostream &lowp::runtime::operator<<(std::ostream &stream,
                                        const BoundPart &bound) {
  if (std::string_view(bound.part.role) != "tensor")
    stream << "the " << bound.part.role << " of ";
  return stream << (bound.isResult ? "result " : "argument ")
                << bound.part.owner;
}

std::ostream &lowp::runtime::operator<<(std::ostream &stream,
                                        const Shape &shape) {
  for (int64_t axis = 0; axis < shape.rank; ++axis) {
    stream << (axis ? "x" : "");
    if (shape.sizes[axis] == LOWP_DYNAMIC)
      stream << '?';
    else
      stream << shape.sizes[axis];
  }
  return stream;
}

LowpStatus BoundPart::checkSizes() const {
  if (tensor.rank != part.rank)
    return refuse(*this, " has rank ", tensor.rank, ", but its type has rank ",
                  part.rank);
  if (tensor.rank > 0 && !tensor.sizes)
    return refuse(*this, " has null sizes");
  int64_t extent = 1;
  for (int64_t axis = 0; axis < part.rank; ++axis) {
    const int64_t size = tensor.sizes[axis];
    if (size < 0 || size > kMaxAxisSize)
      return refuse(*this, " has size ", size, " along axis ", axis,
                    ", but a size must be from 0 to 2^31 - 1");
    if (part.sizes[axis] != LOWP_DYNAMIC && part.sizes[axis] != size)
      return refuse(*this, " has shape ", Shape{tensor.sizes, tensor.rank},
                    ", but its type has ", Shape{part.sizes, part.rank});
    if (size > kMaxExtent / extent)
      return refuse(*this, " has shape ", Shape{tensor.sizes, tensor.rank},
                    ", whose nonzero sizes multiply to more than 2^48");
    extent *= std::max<int64_t>(size, 1);
  }
  return LOWP_OK;
}

bool BoundPart::isEmpty() const {
  return std::find(tensor.sizes, tensor.sizes + tensor.rank, 0) !=
         tensor.sizes + tensor.rank;
}

/// The fewest elements that fill whole bytes.
static int64_t getPackSize(const LowpPart &part) {
  return 8 / std::gcd(part.bits, int64_t{8});
}

/// The axis along which sub-byte elements share bytes, or -1 if none can.
static int64_t getPackedAxis(const LowpTensor &tensor) {
  int64_t unitAxis = -1;
  for (int64_t axis = 0; axis < tensor.rank; ++axis) {
    if (tensor.sizes[axis] > 1 && tensor.strides[axis] == 1)
      return axis;
    if (tensor.sizes[axis] == 1)
      unitAxis = axis;
  }
  return unitAxis;
}

LowpStatus BoundPart::checkLayout() const {
  if (isEmpty())
    return LOWP_OK;
  const int64_t pack = getPackSize(part);
  const int64_t alignment = pack == 1 ? part.bits / 8 : 1;
  if (toAddress(tensor.data) % alignment != 0)
    return refuse(*this, " is at ", tensor.data, ", but ", part.type,
                  " elements must be aligned to ", alignment, " bytes");
  if (!tensor.strides || tensor.rank == 0)
    return LOWP_OK;

  const int64_t packedAxis = getPackedAxis(tensor);
  if (pack > 1 && packedAxis < 0)
    return refuse(*this, " has no axis of stride 1 for its ", part.type,
                  " elements to pack along");
  for (int64_t axis = 0; axis < tensor.rank; ++axis) {
    if (tensor.sizes[axis] == 1)
      continue;
    const int64_t stride = tensor.strides[axis];
    const int64_t limit = kMaxExtent / (tensor.sizes[axis] - 1);
    if (stride > limit || stride < -limit)
      return refuse(*this, " has stride ", stride, " along axis ", axis,
                    ", which spans more than 2^48 elements");
    if (axis != packedAxis && stride % pack != 0)
      return refuse(*this, " has stride ", stride, " along axis ", axis,
                    ", but rows of ", part.type,
                    " start on a byte; pad it to a multiple of ", pack);
  }
  return LOWP_OK;
}

LowpStatus BoundPart::checkWritable() const {
  if (isEmpty() || !tensor.strides)
    return LOWP_OK;
  // Each axis must step over everything that the finer axes reach.
  for (int64_t axis = 0; axis < tensor.rank; ++axis) {
    if (tensor.sizes[axis] == 1)
      continue;
    const int64_t step = std::abs(tensor.strides[axis]);
    int64_t reach = 0;
    for (int64_t other = 0; other < tensor.rank; ++other)
      if (other != axis && tensor.sizes[other] > 1 &&
          std::abs(tensor.strides[other]) <= step)
        reach += std::abs(tensor.strides[other]) * (tensor.sizes[other] - 1);
    if (step <= reach)
      return refuse(*this, " is written, but with stride ",
                    tensor.strides[axis], " along axis ", axis,
                    " its elements may overlap");
  }
  return LOWP_OK;
}

void BoundPart::getStrides(int64_t *strides) const {
  const bool given = tensor.strides && !isEmpty();
  const int64_t pack = getPackSize(part);
  const int64_t packedAxis =
      given && pack > 1 ? getPackedAxis(tensor) : tensor.rank - 1;
  int64_t rowMajor = 1;
  for (int64_t axis = tensor.rank - 1; axis >= 0; --axis) {
    const int64_t size = tensor.sizes[axis];
    if (given && size > 1)
      strides[axis] = tensor.strides[axis];
    else
      strides[axis] =
          axis == packedAxis ? 1 : (rowMajor + pack - 1) / pack * pack;
    rowMajor = std::abs(strides[axis]) * size;
  }
}
