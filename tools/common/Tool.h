//===- Tool.h - What lowp-compile and lowp-run share ------------*- C++ -*-===//

#ifndef LOWP_TOOLS_COMMON_TOOL_H
#define LOWP_TOOLS_COMMON_TOOL_H

#include "lowp/Driver/Steps.h"
#include "lowp/Target/Ptx.h"

#include "mlir/IR/BuiltinOps.h"
#include "llvm/Support/CommandLine.h"
#include "llvm/Support/Error.h"
#include "llvm/Support/SourceMgr.h"

#include <memory>
#include <string>

namespace lowp {

/// Prints "error: ..." on stderr, and returns failure.
mlir::LogicalResult reportError(const llvm::Twine &message);
mlir::LogicalResult reportError(llvm::Error error);

/// Turns LLVM's fatal errors, and a lack of memory, into such messages.
void exitOnFatalErrors();

/// Does that, and frees the option names that the tools need. Call it before
/// any of their options exists.
void initializeTool();

/// Parses the command line, whose help shows only the options in `category`.
/// MLIR's own, such as --mlir-print-ir-after-all, work too.
mlir::LogicalResult parseOptions(int argc, char **argv,
                                 llvm::cl::OptionCategory &category,
                                 llvm::StringRef overview);

/// If `file` is bytecode, a child process reads it first, since damage can
/// make MLIR's reader write outside its memory. No thread may have started.
mlir::LogicalResult vetBytecode(llvm::MemoryBufferRef file,
                                const mlir::DialectRegistry &registry);

/// Owns an MLIR context, and prints its diagnostics on stderr.
class Source {
public:
  Source();

  /// Parses and verifies a file. Returns null after printing why not.
  mlir::OwningOpRef<mlir::ModuleOp> load(llvm::StringRef path);

private:
  mlir::MLIRContext context;
  std::shared_ptr<llvm::SourceMgr> files;
  mlir::SourceMgrDiagnosticHandler handler;
};

/// `--raise`, and the options of `--lowp-raise` as flags.
class RaiseFlags {
public:
  explicit RaiseFlags(llvm::cl::OptionCategory &category);

  /// Runs the pass if a flag asks for it.
  mlir::LogicalResult apply(mlir::ModuleOp module) const;

private:
  llvm::cl::opt<bool> raise;
  llvm::cl::list<std::string> weights;
  llvm::cl::opt<bool> dropRoundings;
};

/// Fails with a message unless lowp has a back end for `target`. The
/// message also offers `otherTarget`.
mlir::LogicalResult checkTarget(llvm::StringRef target,
                                llvm::StringRef otherTarget = "");

/// Inlines one function's calls, drops the others, and returns its name. With
/// no `name` it is the only function, else @main, else the only public one.
mlir::FailureOr<std::string> keepOnlyEntry(mlir::ModuleOp module,
                                           llvm::StringRef name);

/// Does nothing if `path` is empty. With a `device`, what was measured on
/// another is stale.
mlir::LogicalResult useTuning(mlir::ModuleOp module, llvm::StringRef path,
                              llvm::StringRef device = "");

/// Runs the pipeline, unless it has already run for this target.
mlir::LogicalResult lowerForTarget(mlir::ModuleOp module,
                                   llvm::StringRef target);

/// Assembles `KernelFormat::Embedded`, and warns of each kernel that spills. If
/// ptxas is needed and `ptxas` is empty, it is looked for.
mlir::FailureOr<Cubin> makeCubin(llvm::StringRef ptx, llvm::StringRef target,
                                 llvm::StringRef ptxas);

} // namespace lowp

#endif // LOWP_TOOLS_COMMON_TOOL_H
