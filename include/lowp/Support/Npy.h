//===- Npy.h - NumPy's .npy files -------------------------------*- C++ -*-===//

#ifndef LOWP_SUPPORT_NPY_H
#define LOWP_SUPPORT_NPY_H

#include "llvm/ADT/ArrayRef.h"
#include "llvm/ADT/SmallVector.h"
#include "llvm/Support/Error.h"
#include "llvm/Support/MemoryBuffer.h"

#include <memory>

namespace lowp {

struct NpyType {
  /// NumPy's own letters.
  enum Kind : char { Bool = 'b', Signed = 'i', Unsigned = 'u', Float = 'f' };
  Kind kind;
  unsigned bytes;
  bool operator==(const NpyType &) const = default;
};

/// The values of a .npy file of version 1, 2 or 3. Indices are row-major
/// whatever the file's order and byte order.
class NpyArray {
public:
  /// Every error starts with the file's name. A large file is mapped, not read.
  static llvm::Expected<NpyArray> open(llvm::StringRef path);
  static llvm::Expected<NpyArray>
  parse(std::unique_ptr<llvm::MemoryBuffer> file);

  llvm::StringRef getName() const { return file->getBufferIdentifier(); }
  NpyType getType() const { return type; }
  llvm::ArrayRef<int64_t> getShape() const { return shape; }
  int64_t size() const { return count; }

  /// Reads elements from `begin` on, rounded to the nearest double.
  void read(int64_t begin, llvm::MutableArrayRef<double> values) const;

  /// Whether `read` may round: 64-bit integers and long doubles.
  bool isWiderThanDouble() const {
    return type.bytes > (type.kind == NpyType::Float ? 8U : 4U);
  }
  /// Reads one element exactly.
  long double readExact(int64_t index) const;

private:
  NpyArray() = default;
  template <typename Value>
  void readAs(int64_t begin, llvm::MutableArrayRef<Value> values) const;

  std::unique_ptr<llvm::MemoryBuffer> file;
  const char *data = nullptr;
  NpyType type = {NpyType::Bool, 1};
  llvm::SmallVector<int64_t> shape;
  int64_t count = 0;
  bool fortranOrder = false;
  bool swapBytes = false;
};

/// Writes a header. Row-major elements in the host's byte order follow it.
void writeNpyHeader(llvm::raw_ostream &stream, NpyType type,
                    llvm::ArrayRef<int64_t> shape);

} // namespace lowp

#endif // LOWP_SUPPORT_NPY_H
