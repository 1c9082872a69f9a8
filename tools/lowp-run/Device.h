//===- Device.h - The device that lowp-run uses -----------------*- C++ -*-===//

#ifndef LOWP_TOOLS_LOWP_RUN_DEVICE_H
#define LOWP_TOOLS_LOWP_RUN_DEVICE_H

#include "lowp/Reference/Tensor.h"
#include "lowp/Runtime/Runtime.h"

#include "llvm/Support/Error.h"

#include <memory>
#include <vector>

/// A function of Simulator.h, from the library that the runtime has opened.
#define LOWP_SIMULATOR(device, name)                                           \
  reinterpret_cast<decltype(&(name))>(lowpDriverSymbol((device).get(), #name))

namespace lowp::run {

/// The runtime's latest message, if `status` is a failure.
llvm::Error toError(LowpStatus status);

using Device = std::unique_ptr<LowpDevice, decltype(&lowpCloseDevice)>;

llvm::Expected<Device> openDevice(LowpDeviceKind kind, int ordinal = 0);

bool isSimulator(const Device &device);

llvm::Error setSimulatorOption(const Device &device, const char *name,
                               const llvm::Twine &value);

/// Device memory, which starts as garbage so that a missed store shows.
class Buffer {
public:
  Buffer() = default;
  static llvm::Expected<Buffer> allocate(const Device &device, int64_t bytes);

  void *data() const { return memory.get(); }
  int64_t size() const { return bytes; }
  bool contains(int64_t address) const {
    const auto base = reinterpret_cast<int64_t>(data());
    return bytes > 0 && address >= base && address - base <= bytes;
  }

private:
  std::shared_ptr<void> memory;
  int64_t bytes = 0;
};

/// A row-major part on the device, packed as the runtime expects it.
class DeviceTensor {
public:
  static llvm::Expected<DeviceTensor> allocate(const Device &device,
                                               const LowpPart &part,
                                               llvm::ArrayRef<int64_t> shape);

  llvm::Error upload(const Device &device, const reference::Tensor &values);
  llvm::Expected<reference::Tensor> download(const Device &device,
                                             mlir::Type elementType) const;

  /// For each element, whether a kernel has stored to it. Simulator only.
  std::vector<bool> getWritten(const Device &device) const;

  /// Valid while this object is.
  LowpTensor describe() const {
    return {buffer.data(), static_cast<int64_t>(shape.size()), shape.data()};
  }

  Buffer buffer;

private:
  std::vector<int64_t> shape;
  int64_t bits = 0;
  int64_t rows = 0;
  int64_t columns = 0;
  int64_t rowBytes = 0;
};

} // namespace lowp::run

#endif // LOWP_TOOLS_LOWP_RUN_DEVICE_H
