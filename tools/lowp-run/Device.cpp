//===- Device.cpp - Moves tensors to and from the device ------------------===//

#include "Device.h"

#include "lowp/Simulator/Simulator.h"

#include "llvm/Support/MathExtras.h"

using namespace lowp;
using namespace lowp::run;
using llvm::Error;
using llvm::Expected;

Error run::toError(LowpStatus status) {
  if (status == LOWP_OK)
    return Error::success();
  return llvm::createStringError(
      llvm::Twine(status == LOWP_OUT_OF_MEMORY
                      ? "the problem is too large for memory: "
                      : "") +
      lowpLastError());
}

Expected<Device> run::openDevice(LowpDeviceKind kind, int ordinal) {
  LowpDevice *device = nullptr;
  if (Error error = toError(lowpOpenDevice(kind, ordinal, &device)))
    return error;
  return Device(device, lowpCloseDevice);
}

bool run::isSimulator(const Device &device) {
  return LOWP_SIMULATOR(device, lowpSimSetOption) != nullptr;
}

Error run::setSimulatorOption(const Device &device, const char *name,
                              const llvm::Twine &value) {
  if (LOWP_SIMULATOR(device, lowpSimSetOption)(name, value.str().c_str()) == 0)
    return Error::success();
  return llvm::createStringError(
      llvm::Twine(LOWP_SIMULATOR(device, lowpSimLastError)()));
}

Expected<Buffer> Buffer::allocate(const Device &device, int64_t bytes) {
  void *memory = nullptr;
  if (Error error = toError(lowpAllocate(device.get(), bytes, &memory)))
    return error;
  Buffer buffer;
  buffer.bytes = bytes;
  buffer.memory.reset(memory, [owner = device.get()](void *allocated) {
    lowpFree(owner, allocated);
  });
  if (Error error = toError(lowpFill(device.get(), memory, 0xFF, bytes)))
    return error;
  return buffer;
}

Expected<DeviceTensor> DeviceTensor::allocate(const Device &device,
                                              const LowpPart &part,
                                              llvm::ArrayRef<int64_t> shape) {
  if (part.bits != 4 && part.bits % 8 != 0)
    return llvm::createStringError("lowp-run cannot pack %s elements",
                                   part.type);
  DeviceTensor tensor;
  tensor.shape = shape;
  tensor.bits = part.bits;
  tensor.columns = shape.empty() ? 1 : shape.back();
  tensor.rows = shape.empty() ? 1 : llvm::product_of(shape.drop_back());
  tensor.rowBytes = llvm::divideCeilSigned(tensor.columns * part.bits, 8);
  if (Error error = Buffer::allocate(device, tensor.rows * tensor.rowBytes)
                        .moveInto(tensor.buffer))
    return error;
  return tensor;
}

Error DeviceTensor::upload(const Device &device,
                           const reference::Tensor &values) {
  if (bits != 4 || buffer.size() == 0)
    return toError(lowpCopyToDevice(device.get(), buffer.data(), values.data(),
                                    buffer.size()));
  std::vector<uint8_t> packed(buffer.size());
  const int64_t pairs = columns / 2;
  for (int64_t row = 0; row < rows; ++row) {
    const uint8_t *from = values.data() + (row * columns);
    uint8_t *to = packed.data() + (row * rowBytes);
    for (int64_t pair = 0; pair < pairs; ++pair)
      to[pair] = (from[2 * pair] & 0xF) | (from[(2 * pair) + 1] << 4);
    if (columns % 2 != 0)
      to[pairs] = from[columns - 1] | 0xF0; // The padding is garbage too.
  }
  return toError(lowpCopyToDevice(device.get(), buffer.data(), packed.data(),
                                  buffer.size()));
}

Expected<reference::Tensor>
DeviceTensor::download(const Device &device, mlir::Type elementType) const {
  Expected<reference::Tensor> values =
      reference::Tensor::create(elementType, shape);
  if (!values || buffer.size() == 0)
    return values;
  std::vector<uint8_t> packed(bits == 4 ? buffer.size() : 0);
  if (Error error = toError(lowpCopyToHost(
          device.get(), bits == 4 ? packed.data() : values->data(),
          buffer.data(), buffer.size())))
    return error;
  if (bits != 4)
    return values;

  const int sign = elementType.isUnsignedInteger() ? 0 : 8;
  uint8_t *to = values->data();
  for (int64_t row = 0; row < rows; ++row) {
    const uint8_t *from = packed.data() + (row * rowBytes);
    for (int64_t column = 0; column < columns; ++column) {
      const int code = (from[column / 2] >> (4 * (column % 2))) & 0xF;
      *to++ = (code ^ sign) - sign;
    }
  }
  return values;
}

std::vector<bool> DeviceTensor::getWritten(const Device &device) const {
  std::vector<uint8_t> mask(buffer.size());
  LOWP_SIMULATOR(device, lowpSimGetWritten)
  (reinterpret_cast<uintptr_t>(buffer.data()), mask.size(), mask.data());
  std::vector<bool> written(rows * columns);
  for (int64_t row = 0; row < rows; ++row)
    for (int64_t column = 0; column < columns; ++column)
      written[(row * columns) + column] =
          mask[(row * rowBytes) + (column * bits / 8)] != 0;
  return written;
}
