//===- Execute.h - Prepares and runs a loaded function ----------*- C++ -*-===//

#ifndef LOWP_TOOLS_LOWP_RUN_EXECUTE_H
#define LOWP_TOOLS_LOWP_RUN_EXECUTE_H

#include "Program.h"
#include "lowp/Reference/Check.h"

namespace lowp::run {

/// A result part that the caller expects.
struct WantedResult {
  mlir::Type elementType;
  /// Forbids sampling the kernels that write it.
  bool whole = false;
  /// The argument part whose memory it takes, if any.
  std::optional<size_t> tie = std::nullopt;
};

struct Launch {
  const LowpKernel *kernel;
  int64_t blocks;
  bool isPrepare;
  bool isSampled = false;
};

struct Execution {
  llvm::SmallVector<reference::DeviceResult> results;
  /// In order, those of prepare first.
  llvm::SmallVector<Launch> launches;
};

/// Calls the program's only function, and may print its notes on stderr.
///
/// If `sampleBlocks` is not 0, the simulator runs three times that many blocks
/// of each larger launch whose output no later kernel may read.
llvm::Expected<Execution> execute(const Program &program,
                                  llvm::ArrayRef<reference::Tensor> inputs,
                                  llvm::ArrayRef<WantedResult> wanted,
                                  int64_t sampleBlocks, bool printNotes);

/// Writes the JSON of --stats. `simulator` may be null if nothing was launched.
void writeStats(llvm::raw_ostream &stream, const Device &simulator,
                llvm::ArrayRef<Launch> launches, bool countOnly);

} // namespace lowp::run

#endif // LOWP_TOOLS_LOWP_RUN_EXECUTE_H
