//===- NpyFiles.cpp - Tensors to and from .npy files ----------------------===//

#include "lowp/Reference/Signature.h"

#include "Numbers.h"
#include "Parts.h"
#include "mlir/IR/TypeUtilities.h"
#include "llvm/Support/FormatVariadic.h"

#include <charconv>

using namespace mlir;
using namespace lowp;
using namespace lowp::reference;
using llvm::createStringError;
using llvm::Expected;
using llvm::formatv;

/// Elements that a conversion holds at once.
static constexpr int64_t kFileChunk = 4096;

/// Returns the neighbour of `exact` with an odd last bit if no double equals
/// it, so that a later rounding to a narrower type acts as the only one.
static double roundToOdd(long double exact) {
  auto nearest = static_cast<double>(exact);
  if (std::isnan(nearest) || nearest == exact ||
      std::bit_cast<uint64_t>(nearest) % 2 == 1)
    return nearest;
  return std::nextafter(nearest, exact > nearest ? kInfinity : -kInfinity);
}

static llvm::Error refuseElement(const NpyArray &array, int64_t index,
                                 const std::string &why) {
  long double value = array.readExact(index);
  char text[64];
  bool whole = array.getType().kind != NpyType::Float;
  char *end =
      whole
          ? std::to_chars(text, std::end(text), value, std::chars_format::fixed)
                .ptr
          : std::to_chars(text, std::end(text), roundToOdd(value)).ptr;
  return createStringError(
      formatv("{0}: element {1} is {2}, which {3}", array.getName(),
              formatList(getCoordinates(index, array.getShape())),
              StringRef(text, end - text), why));
}

static llvm::Error checkIntegers(const NpyArray &array, int64_t begin,
                                 ArrayRef<double> values, Type type) {
  IntegerRange range = IntegerRange::of(type);
  for (auto [i, value] : llvm::enumerate(values)) {
    if (value < range.min || value > range.max)
      return refuseElement(
          array, begin + static_cast<int64_t>(i),
          formatv("is out of range for {0} ({1} to {2}); a file holds one "
                  "value per element, not packed bits",
                  type, int64_t(range.min), int64_t(range.max)));
    if (std::isnan(value) || double(int64_t(value)) != value)
      return refuseElement(array, begin + static_cast<int64_t>(i),
                           formatv("is not an integer, as {0} needs", type));
  }
  return llvm::Error::success();
}

static llvm::Error checkFloats(const NpyArray &array, int64_t begin,
                               ArrayRef<double> values, Type type) {
  FloatFormat format = FloatFormat::of(type);
  for (auto [i, value] : llvm::enumerate(values)) {
    int64_t index = begin + static_cast<int64_t>(i);
    if (std::fabs(value) > format.max && std::isinf(format.round(value)) &&
        !std::isinf(array.readExact(index)))
      return refuseElement(
          array, index,
          formatv("is out of range for {0}; use a wider type", type));
  }
  return llvm::Error::success();
}

/// Rounding would hide a file of codes, or of values that are not quantized.
static llvm::Error checkByteFloats(const NpyArray &array, int64_t begin,
                                   ArrayRef<double> values, Type type) {
  FloatFormat format = FloatFormat::of(type);
  for (auto [i, value] : llvm::enumerate(values)) {
    double held = format.round(value);
    if (held != value && !(std::isnan(held) && std::isnan(value)))
      return refuseElement(
          array, begin + static_cast<int64_t>(i),
          formatv("is not a value of {0}; a file holds values, not bits, so "
                  "round them to that type and save them as float32",
                  type));
  }
  return llvm::Error::success();
}

/// Reads a whole number of 64 bits, which a double might round.
static std::optional<int64_t> readWholeSeed(const NpyArray &array) {
  long double value = array.readExact(0);
  if (value >= -0x1p63L && value < 0x1p63L && value == std::trunc(value))
    return static_cast<int64_t>(value);
  return std::nullopt;
}

Expected<Tensor> reference::fromNpy(const NpyArray &array,
                                    RankedTensorType type) {
  if (failed(verifyCompatibleShape(array.getShape(), type.getShape())))
    return createStringError(formatv(
        "{0}: its shape is {1}, but {2} needs the shape {3}", array.getName(),
        formatList(array.getShape()), type, formatList(type.getShape())));
  Type element = type.getElementType();
  Expected<Tensor> tensor = Tensor::create(element, array.getShape());
  if (!tensor)
    return createStringError(array.getName() + ": " +
                             toString(tensor.takeError()));

  if (isSeedLike(*tensor)) {
    std::optional<int64_t> seed = readWholeSeed(array);
    if (!seed)
      return refuseElement(
          array, 0, "is not an integer from -2^63 to 2^63 - 1, as i64 needs");
    writeSeed(*tensor, *seed);
    return tensor;
  }

  auto checkValues = isa<FloatType>(element) ? checkFloats : checkIntegers;
  if (isByteFloat(element))
    checkValues = checkByteFloats;
  std::vector<double> values;
  for (int64_t begin = 0; begin < array.size(); begin += kFileChunk) {
    values.resize(std::min(kFileChunk, array.size() - begin));
    if (array.isWiderThanDouble() && !element.isF64())
      for (int64_t i = 0; i < std::ssize(values); ++i)
        values[i] = roundToOdd(array.readExact(begin + i));
    else
      array.read(begin, values);
    if (llvm::Error error = checkValues(array, begin, values, element))
      return error;
    tensor->write(begin, values);
  }
  return tensor;
}

void reference::writeNpy(raw_ostream &stream, const Tensor &tensor) {
  Type type = tensor.getElementType();
  if (type.isBF16() || isByteFloat(type)) {
    writeNpyHeader(stream, {NpyType::Float, 4}, tensor.getShape());
    std::vector<double> values;
    for (int64_t begin = 0; begin < tensor.size(); begin += kFileChunk) {
      values.resize(std::min(kFileChunk, tensor.size() - begin));
      tensor.read(begin, values);
      std::vector<float> floats(values.begin(), values.end());
      stream.write(reinterpret_cast<const char *>(floats.data()),
                   floats.size() * sizeof(float));
    }
    return;
  }
  NpyType::Kind kind = NpyType::Signed;
  if (isa<FloatType>(type))
    kind = NpyType::Float;
  else if (holdsUnsigned(type))
    kind = type.isInteger(1) ? NpyType::Bool : NpyType::Unsigned;
  writeNpyHeader(stream, {kind, tensor.getElementBytes()}, tensor.getShape());
  stream.write(reinterpret_cast<const char *>(tensor.data()),
               tensor.size() * tensor.getElementBytes());
}

/// The file may have more or fewer axes of size 1 than the static `type`.
static Expected<Tensor> readGlobal(const NpyArray &array,
                                   RankedTensorType type) {
  auto squeeze = [](ArrayRef<int64_t> shape) {
    return llvm::filter_to_vector(shape,
                                  [](int64_t size) { return size != 1; });
  };
  if (squeeze(array.getShape()) != squeeze(type.getShape()))
    return fromNpy(array, type);
  Expected<Tensor> values = fromNpy(array, type.clone(array.getShape()));
  if (!values)
    return values;
  Expected<Tensor> tensor =
      Tensor::create(type.getElementType(), type.getShape());
  if (tensor)
    std::copy_n(values->data(), values->size() * values->getElementBytes(),
                tensor->data());
  return tensor;
}

Expected<SmallVector<Tensor>>
reference::readInputs(TypeRange types, ArrayRef<std::string> paths) {
  Expected<SmallVector<Slot>> slots = flatten(types);
  if (!slots)
    return slots.takeError();
  if (slots->size() != paths.size()) {
    std::string message =
        formatv("the function takes {0} input files, but {1} were given",
                slots->size(), paths.size());
    for (auto [i, slot] : llvm::enumerate(*slots))
      message += formatv("{0} {1}, {2}", i == 0 ? "; in order, they are" : ";",
                         slot.describe("argument"), slot.type);
    return createStringError(message);
  }

  SmallVector<Tensor> tensors;
  SmallVector<int64_t> codesShape;
  for (auto [slot, path] : llvm::zip_equal(*slots, paths)) {
    auto inContext = [&](llvm::Error error) {
      return createStringError(toString(std::move(error)) + " (reading " +
                               slot.describe("argument") + ")");
    };
    Expected<NpyArray> array = NpyArray::open(path);
    if (!array)
      return inContext(array.takeError());
    // The codes' file has fixed the dynamic sizes of the parts after it.
    RankedTensorType type = slot.type;
    if (slot.role && slot.role != PartRole::Codes)
      type = type.clone(getPartShape(cast<QTensorType>(types[slot.owner]),
                                     *slot.role, codesShape));
    Expected<Tensor> tensor = slot.role == PartRole::Global
                                  ? readGlobal(*array, type)
                                  : fromNpy(*array, type);
    if (!tensor)
      return inContext(tensor.takeError());
    if (slot.role == PartRole::Codes)
      codesShape = llvm::to_vector(tensor->getShape());
    tensors.push_back(std::move(*tensor));
  }
  return tensors;
}
