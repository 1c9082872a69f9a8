//===- OutputFile.h - A file that appears whole or not at all ---*- C++ -*-===//

#ifndef LOWP_TOOLS_COMMON_OUTPUTFILE_H
#define LOWP_TOOLS_COMMON_OUTPUTFILE_H

#include "llvm/Support/Error.h"
#include "llvm/Support/raw_ostream.h"

#include <memory>
#include <string>

namespace lowp {

/// Writes beside the destination, and replaces it only on commit. "-" is the
/// standard output, and a device or a pipe is written directly.
class OutputFile {
public:
  static llvm::Expected<std::unique_ptr<OutputFile>> open(llvm::StringRef path);
  ~OutputFile();

  llvm::raw_ostream &stream() { return *file; }

  /// Reports any failure to write. Finish all of a run's files before
  /// committing the first.
  llvm::Error finish();
  llvm::Error commit();

private:
  OutputFile() = default;

  std::string path;
  /// Empty when writing directly, and after the commit.
  std::string temporary;
  std::unique_ptr<llvm::raw_fd_ostream> file;
};

} // namespace lowp

#endif // LOWP_TOOLS_COMMON_OUTPUTFILE_H
