//===- Npy.cpp - Fuzzes the reader of .npy files --------------------------===//

#include "lowp/Support/Npy.h"

using namespace lowp;

extern "C" int LLVMFuzzerTestOneInput(const char *data, size_t size) {
  const std::optional<NpyArray> array = llvm::expectedToOptional(
      NpyArray::parse(llvm::MemoryBuffer::getMemBufferCopy({data, size})));
  if (!array)
    return 0;
  std::vector<double> values(array->size());
  array->read(0, values);
  for (auto [index, value] : llvm::enumerate(values))
    if (!std::isnan(value) && !array->isWiderThanDouble() &&
        array->readExact(index) != value)
      llvm::report_fatal_error("two ways to read an element disagree");
  return 0;
}
