//===- Source.h - Reading a user's MLIR file --------------------*- C++ -*-===//

#ifndef LOWP_SUPPORT_SOURCE_H
#define LOWP_SUPPORT_SOURCE_H

#include "llvm/Support/Error.h"
#include "llvm/Support/MemoryBuffer.h"

#include <memory>

namespace lowp {

/// Reads MLIR text or bytecode from `path`, or from standard input for "-".
/// Text comes back as plain UTF-8 with LF line ends, however an editor saved
/// it, with its line numbers unchanged. Text nested so deeply that parsing it
/// could overflow the stack is refused.
llvm::Expected<std::unique_ptr<llvm::MemoryBuffer>>
loadSource(llvm::StringRef path);

/// Does the same for a file that is already in memory.
llvm::Expected<std::unique_ptr<llvm::MemoryBuffer>>
cleanSource(std::unique_ptr<llvm::MemoryBuffer> file);

/// Does the same for other text with brackets, such as JSON. Bytes that are no
/// text get an error that ends with `whatBinaryIs`.
llvm::Expected<std::string> cleanText(llvm::StringRef bytes,
                                      llvm::StringRef path,
                                      llvm::StringRef whatBinaryIs);

} // namespace lowp

#endif // LOWP_SUPPORT_SOURCE_H
