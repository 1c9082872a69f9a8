//===- Source.h - Reading a user's MLIR file --------------------*- C++ -*-===//

#ifndef LOWP_SUPPORT_SOURCE_H
#define LOWP_SUPPORT_SOURCE_H

#include "mlir/IR/BuiltinOps.h"
#include "llvm/Support/Error.h"
#include "llvm/Support/MemoryBuffer.h"
#include "llvm/Support/SourceMgr.h"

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

/// Parses and verifies what `loadSource` gave, which is the main file of
/// `files`. Bytecode that nests as deeply is refused here. Null after a
/// diagnostic.
mlir::OwningOpRef<mlir::ModuleOp>
parseSource(const std::shared_ptr<llvm::SourceMgr> &files,
            mlir::MLIRContext &context);

/// Does all that to bytecode in a context of its own, and fails if it cannot be
/// read. What the verifier finds is left for the real run to report.
llvm::Error rehearseBytecode(llvm::MemoryBufferRef file,
                             const mlir::DialectRegistry &registry);

} // namespace lowp

#endif // LOWP_SUPPORT_SOURCE_H
