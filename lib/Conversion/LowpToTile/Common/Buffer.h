//===- Buffer.h - The types, sizes and copies of buffers --------*- C++ -*-===//

#ifndef LOWP_LIB_CONVERSION_LOWPTOTILE_COMMON_BUFFER_H
#define LOWP_LIB_CONVERSION_LOWPTOTILE_COMMON_BUFFER_H

#include "lowp/Conversion/LowpToTile/Lowering.h"

namespace lowp {

using tile::Builder;
using tile::Expr;
using tile::Exprs;

/// Whether kernels can hold and compute with this scalar type.
bool isKernelScalar(mlir::Type type);

/// The type that arithmetic uses: signless, i64 for an index, and the bits of a
/// float of 8 bits or fewer.
mlir::Type computeType(mlir::Type scalar);

/// Widens or narrows integers that stand for the user's type `element`.
Expr resizeInteger(Expr values, mlir::Type element, int64_t bits);

/// The bits that an element of a plain tensor takes in memory.
int64_t plainBits(mlir::Type element);

/// The sizes of a tensor or a qtensor of static shape.
Exprs staticSizesOf(Builder &b, mlir::Type type);

/// The bytes of memory that `Buffer::dense` needs.
Expr denseBytes(Builder &b, int64_t bits, llvm::ArrayRef<Expr> sizes);

/// Launches a kernel that copies `source` to `target`, which has its sizes.
void emitCopy(Builder &b, const llvm::Twine &name, const Buffer &source,
              const Buffer &target, MapRuns runs = MapRuns::Often);

/// On the host: `buffer` with the pointer and the strides of what one of two
/// branches gives.
Buffer chooseMemory(Buffer buffer, Expr condition,
                    llvm::function_ref<Buffer()> then,
                    llvm::function_ref<Buffer()> otherwise);

} // namespace lowp

#endif // LOWP_LIB_CONVERSION_LOWPTOTILE_COMMON_BUFFER_H
